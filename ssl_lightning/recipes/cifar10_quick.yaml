# A small network that shows the gain from unlabeled rows in about ten minutes on two cores.
data:
  class_path: CIFAR10DataModule
  init_args: {num_labeled: 1000, labeled_batch: 32, unlabeled_batch: 96}
model:
  class_path: FixMatch
  init_args: {encoder: wrn-10-2-s2, optimizer: sgd, lr: 0.06, weight_decay: 1.0e-3, threshold: 0.8}
trainer: {max_steps: 5000, val_check_interval: 1000, log_every_n_steps: 50}
