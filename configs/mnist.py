"""The paper's SortNet on MNIST at eps 0.1.

    python train.py --config configs/mnist.py

Quoted from Zhang et al. (2022), best of eight runs: 99.01% clean, 98.21% under PGD, 98.14% certified. The
authors' code takes 10.6 s an epoch on an RTX 3090. The full schedule has not been run with lipnets.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.eps = 0.1
    config.data.update(name="mnist", crop=1)
    config.model.update(name="sortnet", width=5120, depth=5, rho=0.3, identity_init=True)
    config.train.update(epochs=1500, batch_size=512, lr=0.02)
    config.train.update(theta=0.6, lambda0=0.1)
    config.train.update(ramp_start=100 / 1500, ramp_end=1450 / 1500)
    return config
