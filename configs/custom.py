"""A starting point for your own images: a folder per class, a table of labels, or an .npz file.

    python train.py --config configs/custom.py --config.data.dir=PATH --config.eps=2/255

Short trials choose the model, the augmentation and the length of the run. A value that you change is kept.
Changing the model or its loss turns the search off, and trains the network below.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.eps = 2 / 255
    config.train.effort = 1.0  # scales the search and the final run
    config.data.update(name="auto", crop=1)  # no flips: mirroring changes the meaning of many images
    config.model.update(name="sortnet", width=512, depth=3, rho=0.1)
    config.train.update(epochs=50, batch_size=128, lr=0.05)
    config.train.update(loss="soft", lambda0=0.1)
    config.train.update(p_rounded=True, ramp_start=100 / 1500, ramp_end=1450 / 1500)
    config.log.update(checkpoint_epochs=10, eval_epochs=0)
    config.train.theta = 4 * config.get_ref("eps")  # follows an override of eps; certifying needs over 2
    return config
