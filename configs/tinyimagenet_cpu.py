"""A small convolutional SortNet+MLP on all of Tiny ImageNet at eps 1/255, for a laptop.

python train.py --config configs/tinyimagenet_cpu.py

Measured: 18.47% clean and 11.08% certified (chance is 0.5%), within 23 minutes on two cores of a Zen 4.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.eps = 1 / 255
    config.data.update(name="tinyimagenet", crop=4, flip=True)
    config.model.update(name="conv_sortnet_mlp", width=96, depth=3, rho=0.03, head_width=256)
    config.model.update(pool=4, kernel=4, stride=3)
    config.train.update(epochs=42, batch_size=256, lr=0.08)
    config.train.update(lambda0=8.0, eps_warmup=0.5)
    config.train.update(p_end=100.0, p_rounded=True, ramp_start=0.12, ramp_end=0.96)
    config.train.calibration = 16384
    config.log.eval_epochs = 0
    return config
