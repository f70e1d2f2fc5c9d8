"""The L-infinity distance net that the paper compares with, on MNIST at eps 0.1.

    python train.py --config configs/mnist_distance.py

Quoted from Zhang et al. (2022): 98.93% clean, 98.03% under PGD, 97.95% certified. The full schedule has not
been run with lipnets.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.eps = 0.1
    config.data.update(name="mnist", crop=1)
    config.model.update(name="distance_net", width=5120, depth=5, rho=0.0, identity_init=True)
    config.train.update(epochs=450, batch_size=512, lr=0.03, scale_lr_ratio=0.2, weight_decay=0.0)
    config.train.update(theta=0.6, lambda0=0.05, lambda_ratio=0.004)
    config.train.update(ramp_start=25 / 450, ramp_end=400 / 450)
    return config
