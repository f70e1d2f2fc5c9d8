"""What the tests of users' image files share."""

import datasets
import numpy as np

from lipnets import data

TRAIN, TEST = datasets.examples(30), datasets.examples(6, seed=1)
GREY = np.arange(64, dtype=np.uint8).reshape(8, 8) * 4
COLOUR = TRAIN[0][0]


def whole(path, **options):
    return data.load("auto", path, holdout=0, **options)


def image_named(split, ending):
    (index,) = [i for i, name in enumerate(split.names) if name.endswith(ending)]
    return split.images[index]
