"""Make a trained model sparse, and compare its certified accuracy, size and speed before and after."""

from collections.abc import Sequence
from pathlib import Path

from lipnets.cli import export, flags
from lipnets.errors import UserError

MOVED = "If the model's data has moved, add --config.data.dir=PATH."


def main(argv: Sequence[str]) -> int:
    parser = flags.Parser("compress", __doc__, MOVED)
    parser.add_argument("model", type=Path, metavar="MODEL", help=flags.MODEL_HELP)
    export.add_output_flags(parser, "the model's name with _sparse.npz, in this folder")
    parser.add_argument("--fan-in", type=int, default=128, help="inputs that a neuron keeps (default: 128)")
    parser.add_argument("--epochs", type=int, default=0, help="passes of fine-tuning (default: 0)")
    parser.add_argument("--eps", help="such as 8/255 (default: the one that the model was trained for)")
    parser.add_argument(
        "--data",
        type=Path,
        metavar="PATH",
        help="examples that choose the inputs and compare the models (default: the model's own data, "
        "whose training split chooses and whose test split compares)",
    )
    rest, overrides = flags.split_overrides(argv)
    args = parser.parse_args(rest)
    out = export.output_file(args.out or Path(f"{args.model.resolve().stem}_sparse.npz"), args.force)
    if out.suffix.lower() != ".npz":
        raise UserError(f"compress writes a model file, so --out must end in .npz; got {out}.")

    from lipnets import kinds
    from lipnets.images import validation
    from lipnets.images.classifier import Classifier
    from lipnets.images.compress import comparison, compress
    from lipnets.images.own_examples import ExampleFinder, asked_eps

    kind, stored = kinds.opened(args.model, flags.request(args, overrides))
    if not isinstance(stored.model, Classifier):
        raise UserError(f"{args.model} is {kind.NOUN}, so it cannot be compressed.")
    dense, eps, finder = stored.model, asked_eps(stored, args.eps), ExampleFinder(stored, overrides)
    if args.data:
        train = test = finder.new_examples(args.data)
        source = f"{args.data}, which also chose the inputs"
    else:
        train, _ = finder.own_examples("train")
        test, rows, facts = finder.to_score(None, "test")
        test, source = test.take(rows), facts["data"]
    labels = validation.Indices(train.labels)
    sparse = compress(
        dense, train.images, args.fan_in, labels=labels, epochs=args.epochs, eps=eps, verbose=False
    )
    if args.epochs and not args.data:  # the data set's own record keeps a published test split whole
        sparse = sparse.replace(seen=dense.seen | finder.dataset.seen)
    export.save(sparse, out, args.force)
    print(
        f"On {len(test):,} examples of {source}:\n{comparison(dense, sparse, test.images, test.labels, eps)}"
    )
    return 0
