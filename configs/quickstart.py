"""A small SortNet on the 10,000 MNIST digits that ship with lipnets.

python train.py --config configs/quickstart.py

Measured: 94.50% clean and 90.85% certified at eps 0.1, in 22 s on two cores of a Zen 5.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.eps = 0.1
    config.data.update(name="mnist_sample", crop=1)
    config.model.update(name="sortnet", width=512, depth=3, rho=0.1)
    config.train.update(epochs=20, batch_size=256, lr=0.1)
    config.train.update(loss="soft", theta=0.4, lambda0=0.1)
    config.train.update(p_rounded=True, ramp_start=100 / 1500, ramp_end=1450 / 1500)
    config.log.update(checkpoint_epochs=10, eval_epochs=0)
    return config
