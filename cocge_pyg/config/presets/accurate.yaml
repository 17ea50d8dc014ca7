# best, at a higher cost. A SigLIP or a CLIP gets DINOv2's features too, and any other backbone's last blocks are tuned.
extends: best
tune_blocks: 3
language:
  cocge-prior: {tune_blocks: 0, extra_backbone: facebook/dinov2-small, whiten: 1024}
  cocge: {tune_blocks: 0, extra_backbone: facebook/dinov2-small}
