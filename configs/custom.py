"""A starting point for your own images: a folder per class, or an .npz of images and labels.

    python train.py --config configs/custom.py --config.data.dir=PATH --config.eps=2/255

The shape, the classes and the statistics come from the data. Add --config.data.resize=32 if the
images differ in size or are large, and --config.data.validation=0.1 to tune without the test split.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.eps = 2 / 255
    config.data.update(name="auto", crop=1)  # no flips: mirroring changes the meaning of many images
    config.model.update(name="sortnet", width=512, depth=3, rho=0.1)
    config.train.effort = 1.0
    config.train.update(epochs=50, batch_size=128, lr=0.05)
    config.train.update(loss="soft", lambda0=0.1)
    config.train.update(p_rounded=True, ramp_start=100 / 1500, ramp_end=1450 / 1500)
    config.log.update(checkpoint_epochs=10, eval_epochs=0)
    config.train.theta = 4 * config.get_ref("eps")  # follows an override of eps; certifying needs over 2
    return config
