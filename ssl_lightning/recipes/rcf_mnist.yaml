# RCF-MNIST with 600 labels: a small network, from scratch.
data:
  class_path: RCFMNISTDataModule
  init_args: {labeled_batch: 32, unlabeled_batch: 64}
model:
  class_path: PseudoLabel
  init_args: {encoder: wrn-10-1-s2, optimizer: adamw, lr: 5.0e-3, weight_decay: 0.01}
trainer: {max_steps: 2000}
