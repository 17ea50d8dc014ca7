# The default for labels of your own: a few thousand images, and minutes on a CPU.
epochs: 100
patience: 20
lr: 3.0e-4
models:
  cocge: {hidden: 256, alpha: 0.4, temperature: 0.05, warmup: 5}
