# The paper's settings for C-GQA. resnet18.tv_in1k is torchvision's original ImageNet ResNet-18.
backbone: resnet18.tv_in1k
preprocessing: paper
words: [word2vec]
epochs: 2000
models:
  aop: {words: [glove], epochs: 1000, batch_size: 128, inverse_weight: 0}
  le-plus: {words: [glove]}
  tmn: {words: [glove], epochs: 100}
  symnet: {words: [glove]}
  compcos: {alpha: 0.1, temperature: 0.02, epochs: 300}
  compcos-cw: {temperature: 0.02, epochs: 300}
  cge: {batch_size: 256, unit_pairs: true}
  cge/open: {hidden: 1024}
  cocge: {batch_size: 256, alpha: 0.1, temperature: 0.02, negatives: 0}
  cocge/closed: {epochs: 300}
  cocge-cw: {batch_size: 256, temperature: 0.02, epochs: 300}
  cocge-cw/open: {hidden: 1024}
  kg-sp: {words: [numberbatch], epochs: 80}
  visual-product: {epochs: 200}
