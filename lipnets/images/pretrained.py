"""The trained models that come with the package."""

import json

from lipnets.errors import UserError
from lipnets.images import classifier
from lipnets.runs import folder


def pretrained(name: str) -> classifier.Classifier:
    """A trained classifier from the package itself. Nothing is downloaded.

    Its attribute `card` holds the commands that made it, its seed, its scores and the data's credit.

    Args:
        name: "mnist" (for eps 0.1), "mnist_eps03" (0.3), "cifar10" (8/255) or "cifar10_eps2" (2/255).

    Example:
        >>> classifier = lipnets.pretrained("mnist")
        >>> classifier.inputs.shape, classifier.card["eps"]
        ((28, 28, 1), '0.1')
    """
    files = folder.pretrained_files()
    if not isinstance(name, str) or name not in files:
        raise UserError(f"There is no pretrained model {name!r:.80}. There are {', '.join(files)}.")
    model = classifier.read(files[name])
    model.card = json.loads(files[name].with_suffix(".json").read_text("utf-8"))
    return model
