# The default for labels of your own. Each name's classifier starts at its text vector, so few labels go far.
extends: fast
backbone: google/siglip2-base-patch16-224
# On a SigLIP or a CLIP. With any other backbone, the recipes are those of fast.
language:
  cocge-prior:
    {from_language: true, whiten: 512, converge: true, lr: 1.0e-3, lr_half_life: 40, batch_size: 256, epochs: 200, patience: null}
  cocge:
    {from_language: true, converge: true, lr: 3.0e-4, lr_half_life: 150, batch_size: 256, patience: null}
