# A small network learns the drawn shapes from scratch, so nothing is downloaded.
backbone: small-cnn
finetune: true
min_crop_area: 0.8
epochs: 25
batch_size: 64
lr: 1.0e-3
backbone_lr: 1.0e-3
models:
  cocge: {hidden: 64, alpha: 0.4, temperature: 0.1, warmup: 3}
  aop: {batch_size: 64}
  kg-sp: {batch_size: 64}
  le-plus: {batch_size: 64}
  symnet: {batch_size: 64}
  tmn: {batch_size: 64}
  visual-product: {batch_size: 64}
