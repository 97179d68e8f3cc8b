# SemiReward's variant of RCF-MNIST with 600 labels: fine-tunes ViT-S.
data:
  class_path: RCFMNISTDataModule
  init_args: {variant: silhouettes, labeled_batch: 32, unlabeled_batch: 64}
model:
  class_path: PseudoLabel
  init_args: {encoder: timm/vit_small_patch16_224.augreg_in21k_ft_in1k, lr: 5.0e-4, weight_decay: 5.0e-4, layer_decay: 0.5, head_lr_factor: 10}
trainer: {max_steps: 2000}
