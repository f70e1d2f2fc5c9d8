"""A small SortNet on all of MNIST at eps 0.1, for a laptop.

python train.py --config configs/mnist_cpu.py

Measured: 97.22% clean and 95.08% certified, in 39 s on two cores of a Zen 5.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.eps = 0.1
    config.data.update(name="mnist", crop=1)
    config.model.update(name="sortnet", width=512, depth=3, rho=0.1)
    config.train.update(epochs=10, batch_size=256, lr=0.1)
    config.train.update(loss="soft", theta=0.4, lambda0=0.1)
    config.train.update(p_rounded=True, ramp_start=100 / 1500, ramp_end=1450 / 1500)
    config.train.calibration = 16384
    config.log.update(checkpoint_epochs=10, eval_epochs=0)
    return config
