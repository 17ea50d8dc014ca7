# The paper's settings for MIT-States. resnet18.tv_in1k is torchvision's original ImageNet ResNet-18.
backbone: resnet18.tv_in1k
preprocessing: paper
words: [word2vec, fasttext]
epochs: 200
models:
  aop: {words: [glove], epochs: 1000, auxiliary_weight: 1000, inverse_weight: 0}
  le-plus: {words: [glove], epochs: 2000}
  tmn: {words: [glove], epochs: 100}
  symnet: {words: [glove], epochs: 2000, batch_size: 450, object_weight: 0.1}
  compcos: {alpha: 0.4, temperature: 0.05, epochs: 300}
  compcos-cw: {temperature: 0.05, epochs: 300}
  cge: {unit_pairs: true}
  cocge: {alpha: 0.4, temperature: 0.05}
  cocge/open: {epochs: 150}
  cocge-cw: {temperature: 0.05}
  kg-sp: {words: [numberbatch]}
