# The paper's settings for UT-Zappos. resnet18.tv_in1k is torchvision's original ImageNet ResNet-18.
backbone: resnet18.tv_in1k
preprocessing: paper
words: [word2vec]
epochs: 2000
aliases:
  Faux.Fur: fake fur
  Faux.Leather: fake leather
  Full.grain.leather: full grain leather
  Hair.Calf: calf hair
  Nubuck: brushed leather
  Patent.Leather: patent leather
  Boots.Ankle: ankle boots
  Boots.Knee.High: knee high boots
  Boots.Mid-Calf: mid calf boots
  Shoes.Boat.Shoes: boat shoes
  Shoes.Clogs.and.Mules: clogs mules
  Shoes.Flats: flats
  Shoes.Heels: heels
  Shoes.Loafers: loafers
  Shoes.Oxfords: oxfords
  Shoes.Sneakers.and.Athletic.Shoes: sneakers
models:
  aop: {words: [glove], epochs: 1000, inverse_weight: 0}
  le-plus: {words: [glove]}
  tmn: {words: [glove], epochs: 100}
  symnet: {words: [fasttext]}
  compcos: {alpha: 1.0, temperature: 0.02, warmup: 100, epochs: 300}
  compcos-cw: {temperature: 0.02, epochs: 300}
  cge: {hidden: 4096, unit_pairs: true}
  cocge: {alpha: 1.0, temperature: 0.02, hidden: 300}
  cocge/open: {dropout_on: prefer-nodes}  # The factored path's form costs accuracy here, and saves no time.
  cocge-cw: {temperature: 0.02, hidden: 300}
  kg-sp: {words: [numberbatch], epochs: 50}
  visual-product: {epochs: 200}
