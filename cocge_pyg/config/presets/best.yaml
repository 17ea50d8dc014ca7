# The default for labels of your own. Each name's classifier starts at its text vector, so few labels go far.
extends: fast
backbone: google/siglip2-base-patch16-224
# For cocge-prior on a SigLIP or a CLIP. With any other backbone, the recipe is that of fast.
language:
  {from_language: true, whiten: 512, converge: true, lr: 1.0e-3, lr_half_life: 40, batch_size: 256, epochs: 200, patience: null}
