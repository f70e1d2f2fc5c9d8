"""Convert one of the SortNet authors' PyTorch checkpoints into a lipnets model file."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lipnets.cli import export, flags
from lipnets.errors import UserError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from lipnets.data import Dataset
    from lipnets.images.classifier import Classifier
    from lipnets.inputs import InputSpec

log = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    parser = flags.Parser("import", __doc__, "Set any config field with --config.FIELD=VALUE.")
    parser.add_argument("checkpoint", type=Path, metavar="MODEL.pth")
    parser.add_argument(
        "--config", required=True, help="the config that it was trained with, such as cifar10"
    )
    parser.add_argument(
        "--class-order",
        choices=("labels", "names", "from0", "from1"),
        help="the order of the outputs: that of the data's labels, or of folders with the classes' names, "
        "or their numbers from 0 or from 1, sorted as text (default: chosen by accuracy, given data)",
    )
    export.add_output_flags(parser, "MODEL.npz, beside the checkpoint")
    rest, overrides = flags.split_overrides(argv)
    args = parser.parse_args(rest)
    source = args.checkpoint
    out = export.output_file(args.out or source.parent / f"{source.stem}.npz", args.force)
    if os.path.realpath(out) == os.path.realpath(source):
        raise UserError(f"{out} is the checkpoint itself. Choose another --out.")

    from lipnets import config as configs
    from lipnets.images import class_order, torch_import

    config = configs.load(args.config, overrides)
    state = torch_import.read_checkpoint(source)
    if torch_import.OPTIMIZER in state and config.model.rho and "model.rho" not in overrides:
        log.warning(
            "The checkpoint holds an optimizer, as the authors' distance nets (L_inf-dist-net-v2) do and "
            "their SortNets do not, so it is imported with rho = 0. If it is a SortNet, add "
            "--config.model.rho=%g.",
            config.model.rho,
        )
        config.model.rho = 0.0
    inputs, names, dataset = _inputs_and_classes(config)
    classifier = torch_import.convert(state, config.to_dict(), inputs, names)
    del state  # a full-size model is large, and reordering copies it
    order = args.class_order or _find_order(classifier, config, dataset)
    export.save(classifier if order == "labels" else class_order.applied(classifier, order), out, args.force)
    log.info(
        "A checkpoint does not store rho: this model has %g. Compare the accuracies from "
        "`lipnets certify --model %s` with the published ones.",
        config.model.rho,
        out,
    )
    return 0


def _find_order(classifier: "Classifier", config: "ConfigDict", dataset: "Dataset | None") -> str | None:
    """Chosen by accuracy if there is data. Otherwise the labels' own, or None for ImageNet's classes."""
    from lipnets.data.examples import WORDNET_ID, read_examples
    from lipnets.images import class_order

    names = classifier.class_names
    in_doubt = all(map(WORDNET_ID.fullmatch, names)) and list(names) != sorted(names)
    examples = (dataset.test or dataset.train) if dataset else None
    if in_doubt and not dataset and config.data.dir:
        examples = read_examples(config.data.dir, classifier.inputs, names)
    if examples and (order := class_order.by_accuracy(classifier, examples)):
        log.info("The class order is %r.", order)
        return order
    if not in_doubt:
        return "labels"
    log.warning(
        "The class order is unknown%s, so the classes are named %r and so on. To name them, import again "
        "with %s--class-order.",
        ", since none is clearly the most accurate" if examples else "",
        class_order.UNKNOWN.format(0),
        "" if examples else "--config.data.dir=PATH or ",
    )
    return None


def _inputs_and_classes(config: "ConfigDict") -> tuple["InputSpec", Sequence[str], "Dataset | None"]:
    """The paper's data sets are known by name. Any other has to be read."""
    from lipnets.data import catalog
    from lipnets.data.readers import cifar, imagenet
    from lipnets.images.task import load_data
    from lipnets.inputs import InputSpec

    name = config.data.name.removeprefix("tfds:").replace("imagenet_resized/64x64", "imagenet64")
    papers: dict[str, tuple[tuple[int, ...], Callable[[], Sequence[str]]]] = {
        "mnist": ((28, 28, 1), lambda: tuple("0123456789")),
        "cifar10": ((32, 32, 3), lambda: cifar.CIFAR10_CLASSES),
        "tinyimagenet": ((64, 64, 3), lambda: tuple(map(str, range(200)))),
        "imagenet64": ((64, 64, 3), imagenet.downsampled_classes),
    }
    if name in papers and not config.data.resize and not (name == "tinyimagenet" and config.data.dir):
        if name == "tinyimagenet":
            log.info("The classes are numbered in sorted order. To name them, add --config.data.dir=PATH.")
        (shape, class_names), statistics = papers[name], catalog.PUBLISHED[name].statistics
        assert statistics is not None
        return InputSpec(shape, mean=statistics[0], std=statistics[1]), class_names(), None
    try:
        dataset = load_data(config)
    except UserError as error:
        raise UserError(
            f"A checkpoint lacks the input shape, mean, std and class names, so the data is needed. {error}"
        ) from None
    return dataset.spec, dataset.class_names, dataset
