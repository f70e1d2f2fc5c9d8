"""The paper's SortNet+MLP on Tiny ImageNet at eps 1/255.

    python train.py --config configs/tinyimagenet.py

Quoted from Zhang et al. (2022), best of eight runs: 24.17% clean, 20.57% under PGD, 17.92% certified. The
authors' code takes 44.7 s an epoch on an RTX 3090. The full schedule has not been run with lipnets.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.eps = 1 / 255
    config.data.update(name="tinyimagenet", crop=5, flip=True)
    config.model.update(name="sortnet_mlp", width=5120, depth=5, rho=0.3, head_width=512)
    config.train.update(epochs=1000, batch_size=512, lr=0.02)
    config.train.update(lambda0=1.0, eps_warmup=500 / 1000)
    config.train.update(ramp_start=100 / 1000, ramp_end=980 / 1000)
    return config
