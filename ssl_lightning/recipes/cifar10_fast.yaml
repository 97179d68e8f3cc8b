# The most accuracy in a few minutes on one GPU, from the 2,250 labels that the PabLO paper's runs read.
data:
  class_path: CIFAR10DataModule
  init_args: {num_labeled: 250, train_on_held_out: true, labeled_batch: 64, unlabeled_batch: 448}
model:
  class_path: FreeMatch
  init_args: {encoder: airbench-128, optimizer: muon, lr: 0.004, weight_decay: 0.25, schedule: linear, weak_pass: average}
trainer: {max_steps: 20000, val_check_interval: 2000, log_every_n_steps: 100, benchmark: true}
