"""A small SortNet+MLP on all of Tiny ImageNet at eps 1/255, for a laptop.

python train.py --config configs/tinyimagenet_cpu.py
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.load("tinyimagenet")
    config.data.crop = 0
    config.model.update(pool=8, width=512, depth=2, rho=0.05)
    config.train.update(epochs=4, batch_size=256, lr=0.07, p_rounded=True, p_end=200.0, ramp_start=0.2)
    config.train.calibration = 16384
    config.log.eval_epochs = 0
    return config
