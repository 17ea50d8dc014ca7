# An encoder of a quarter of the size of best's, which learns every name from your labels alone.
model: cocge-prior
backbone: facebook/dinov2-small
draft_jpegs: true
epochs: 100
patience: 20
lr: 3.0e-4
backbones:
  dinov2-small: {preprocessing: whole, image_size: 140, pooled_layers: [3, 6, 9, 12]}
  siglip2-base-patch16: {preprocessing: whole, image_size: 160, pooled_layers: [3, 6, 9, 12], extraction: auto}
models:
  cocge-prior: {lr: 2.0e-3, lr_half_life: 600}
  cocge-plus: {lr: 1.0e-3, lr_half_life: 600}
  cocge: {head_layers: 2, hidden: 256, alpha: 0.4, temperature: 0.05, warmup: 5}
