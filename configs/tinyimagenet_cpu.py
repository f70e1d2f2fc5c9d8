"""A small sparse SortNet+MLP on all of Tiny ImageNet at eps 1/255, for a laptop.

python train.py --config configs/tinyimagenet_cpu.py

Measured: 17.22% clean and 11.67% certified (chance is 0.5%), in 7.6 minutes on two cores of a Zen 5.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.eps = 1 / 255
    config.data.update(name="tinyimagenet", crop=2, flip=True)
    config.model.update(name="sortnet_mlp", width=1536, depth=3, rho=0.0, identity_init=True)
    config.model.update(pool=4, fan_in=32, head_width=256)
    config.train.update(epochs=48, batch_size=256, lr=0.08)
    config.train.update(lambda0=8.0, eps_warmup=0.5)
    config.train.update(p_end=100.0, p_rounded=True, ramp_start=0.12, ramp_end=0.96)
    config.train.update(prune_start=0.005, prune_end=0.03, prune_cuts=3, calibration=16384)
    config.log.eval_epochs = 0
    return config
