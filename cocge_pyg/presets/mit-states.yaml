# The paper's settings for MIT-States. resnet18.tv_in1k is torchvision's original ImageNet ResNet-18.
backbone: resnet18.tv_in1k
preprocessing: paper
words: [word2vec, fasttext]
batch_size: 128
epochs: 200
models:
  cocge: {alpha: 0.4, temperature: 0.05}
  cocge/open: {epochs: 150}
