"""The paper's SortNet+MLP on ImageNet 64x64 at eps 1/255.

    python train.py --config configs/imagenet64.py

Quoted from Zhang et al. (2022), best of eight runs: 13.48% clean, 10.93% under PGD, 9.02% certified. The
authors' code takes 715 s an epoch on an RTX 3090. The full schedule has not been run with lipnets.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.eps = 1 / 255
    config.data.update(name="imagenet64", crop=4, flip=True)
    config.model.update(name="sortnet_mlp", width=5120, depth=5, rho=0.3, head_width=2048)
    config.train.update(epochs=300, batch_size=1024, lr=0.01)
    config.train.update(lambda0=1.0, eps_warmup=170 / 255)
    config.train.update(ramp_start=30 / 300, ramp_end=290 / 300)
    config.log.update(checkpoint_epochs=5, eval_epochs=10)
    return config
