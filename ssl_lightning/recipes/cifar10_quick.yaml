# A small network that shows the gain from unlabeled rows in about ten minutes on two cores.
data:
  class_path: CIFAR10DataModule
  init_args: {num_labeled: 1000, labeled_batch: 32, unlabeled_batch: 96}
model:
  class_path: FreeMatch
  init_args: {encoder: wrn-10-1-s2, optimizer: sgd, lr: 0.06, weight_decay: 1.0e-3}
trainer: {max_steps: 8000, val_check_interval: 2000, log_every_n_steps: 50}
