# FSDnoisy18k with its verified labels: fine-tunes Whisper-tiny's encoder.
data:
  class_path: FSDnoisy18kDataModule
model:
  class_path: FreeMatch
  init_args: {encoder: openai/whisper-tiny, lr: 1.0e-4, weight_decay: 2.0e-5, layer_decay: 0.85}
trainer: {max_steps: 2000}
