"""A small SortNet on all of MNIST at eps 0.1, for a laptop.

python train.py --config configs/mnist_cpu.py

Measured: 97.21% clean and 95.09% certified, in 52 s on two cores of a Zen 3.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.load("quickstart")
    config.data.name = "mnist"
    config.train.update(epochs=10, calibration=16384)
    return config
