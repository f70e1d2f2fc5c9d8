"""The paper's SortNet+MLP on CIFAR-10 at eps 8/255.

    python train.py --config configs/cifar10_mlp.py

Quoted from Zhang et al. (2022), best of eight runs: 54.13% clean, 41.58% under PGD, 39.99% certified. The
authors' code takes 13.4 s an epoch on an RTX 3090. The full schedule has not been run with lipnets.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.eps = 8 / 255
    config.data.update(name="cifar10", crop=3, flip=True)
    config.model.update(name="sortnet_mlp", width=5120, depth=5, rho=0.4, head_width=512)
    config.train.update(epochs=3000, batch_size=512, lr=0.02)
    config.train.update(theta=48 / 255, lambda0=1.0, eps_warmup=500 / 3000)
    config.train.update(ramp_start=200 / 3000, ramp_end=2950 / 3000)
    return config
