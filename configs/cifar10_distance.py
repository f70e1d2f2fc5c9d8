"""The L-infinity distance net that the paper compares with, on CIFAR-10 at eps 8/255.

    python train.py --config configs/cifar10_distance.py

Quoted from Zhang et al. (2022): 54.30% clean, 41.84% under PGD, 40.06% certified. The full schedule has not
been run with lipnets.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.eps = 8 / 255
    config.data.update(name="cifar10", crop=3, flip=True)
    config.model.update(name="distance_net", width=5120, depth=6, rho=0.0, identity_init=True)
    config.train.update(epochs=1300, batch_size=512, lr=0.03, scale_lr_ratio=0.2, weight_decay=0.0)
    config.train.update(theta=48 / 255, lambda0=0.1, lambda_ratio=0.005)
    config.train.update(ramp_start=100 / 1300, ramp_end=1250 / 1300)
    return config
