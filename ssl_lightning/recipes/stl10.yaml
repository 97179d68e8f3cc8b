# STL-10 with 1,000 labels, from scratch. The first convolution halves the 96 pixels.
data:
  class_path: STL10DataModule
  init_args: {num_labeled: 1000, labeled_batch: 64, unlabeled_batch: 448}
model:
  class_path: FixMatch
  init_args: {encoder: wrn-28-2-s2, optimizer: sgd, lr: 0.03, weight_decay: 5.0e-4}
trainer: {max_steps: 25000, val_check_interval: 1000, log_every_n_steps: 50, benchmark: true}
