# The paper's settings for C-GQA. resnet18.tv_in1k is torchvision's original ImageNet ResNet-18.
backbone: resnet18.tv_in1k
preprocessing: paper
words: [word2vec]
batch_size: 256
epochs: 2000
models:
  cocge: {alpha: 0.1, temperature: 0.02}
  cocge/closed: {epochs: 300}
