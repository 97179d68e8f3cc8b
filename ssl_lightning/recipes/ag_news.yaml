# AG News with 200 labels: fine-tunes BERT base.
data:
  class_path: AGNewsDataModule
model:
  class_path: FreeMatch
  init_args: {encoder: google-bert/bert-base-uncased, lr: 5.0e-5, weight_decay: 5.0e-4, layer_decay: 0.65}
trainer: {max_steps: 2000}
