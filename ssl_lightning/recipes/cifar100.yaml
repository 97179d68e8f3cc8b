# CIFAR-100 with 2,500 labels, as in the PabLO paper.
data:
  class_path: CIFAR100DataModule
  init_args: {num_labeled: 2500, num_cal: 3000, num_th: 3000, labeled_batch: 64, unlabeled_batch: 448}
model:
  class_path: FixMatch
  init_args: {encoder: wrn-28-2, optimizer: sgd, lr: 0.03, weight_decay: 1.0e-3}
trainer: {max_steps: 25000, val_check_interval: 1000, log_every_n_steps: 50, benchmark: true}
