# best, and then the backbone's last blocks learn too. It takes several times as long.
extends: best
tune_blocks: 3
