# ImageNet with 100 labels a class: fine-tunes DINOv2-S, which has never seen ImageNet's labels.
data:
  class_path: ImageNetDataModule
  init_args: {labeled_batch: 256, unlabeled_batch: 256}
model:
  class_path: FreeMatch
  init_args: {encoder: facebook/dinov2-small, image_size: 224}
trainer: {max_steps: 25000}
