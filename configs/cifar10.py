"""The paper's SortNet on CIFAR-10 at eps 8/255.

    python train.py --config configs/cifar10.py

Quoted from Zhang et al. (2022), best of eight runs: 54.84% clean, 41.50% under PGD, 40.39% certified. The
authors' code takes 14.0 s an epoch on an RTX 3090. The full schedule has not been run with lipnets.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.eps = 8 / 255
    config.data.update(name="cifar10", crop=3, flip=True)
    config.model.update(name="sortnet", width=5120, depth=6, rho=0.15)
    config.train.update(epochs=3000, batch_size=512, lr=0.02)
    config.train.update(theta=48 / 255, lambda0=0.2)
    config.train.update(ramp_start=200 / 3000, ramp_end=2950 / 3000)
    return config
