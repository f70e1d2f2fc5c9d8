"""A SortNet on all of Tiny ImageNet at eps 1/255, for twenty minutes on a laptop.

python train.py --config configs/tinyimagenet_cpu.py
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.load("mnist_cpu_long")
    config.eps = 1 / 255
    config.data.update(name="tinyimagenet", crop=4, flip=True)
    config.model.update(pool=4, width=512, rho=0.05)
    config.train.update(epochs=50, lr=0.05, theta=0.04, lambda0=5.0, p_end=150.0)
    return config
