# SVHN with 250 labels and the extra rows, as in the PabLO paper.
data:
  class_path: SVHNDataModule
  init_args: {num_labeled: 250, num_cal: 3000, num_th: 3000, labeled_batch: 64, unlabeled_batch: 448}
model:
  class_path: FixMatch
  init_args: {encoder: wrn-28-2, optimizer: sgd, lr: 0.03, weight_decay: 5.0e-4}
trainer: {max_steps: 25000, val_check_interval: 1000, log_every_n_steps: 50, benchmark: true}
