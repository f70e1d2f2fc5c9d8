"""Make a trained model sparse, and compare its certified accuracy, size and speed before and after."""

from collections.abc import Sequence
from pathlib import Path

from lipnets.cli import export, flags
from lipnets.errors import UserError

MOVED = "If the model's data has moved, add --config.data.dir=PATH."


def main(argv: Sequence[str]) -> int:
    parser = flags.Parser("compress", __doc__, MOVED)
    parser.add_argument("model", type=Path, metavar="MODEL", help="a run folder or a model file")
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
    args, moved_to = parser.parse_args(rest), overrides.pop("data.dir", None)
    for field in overrides:
        raise UserError(f"compress takes no --config.{field}. {MOVED}")
    out = export.output_file(args.out or Path(f"{args.model.resolve().stem}_sparse.npz"), args.force)
    if out.suffix.lower() != ".npz":
        raise UserError(f"compress writes a model file, so --out must end in .npz; got {out}.")

    from lipnets.classifier import Classifier, validation
    from lipnets.evaluation.stored_run import Subject
    from lipnets.runs.compress import comparison, compress

    subject = Subject.load(args.model)
    if not isinstance(subject.classifier, Classifier):
        raise UserError(f"{args.model} is no classifier of images or features, so it cannot be compressed.")
    dense, eps = subject.classifier, subject.eps(args.eps)
    if args.data:
        train = test = subject.new_examples(args.data)
        source = f"{args.data}, which also chose the inputs"
    else:
        train, _ = subject.own_examples("train", moved_to)
        test, rows, facts = subject.to_score(None, "test", moved_to)
        test, source = test.take(rows), facts["data"]
    labels = validation.Indices(train.labels)
    sparse = compress(
        dense, train.images, args.fan_in, labels=labels, epochs=args.epochs, eps=eps, verbose=False
    )
    if args.epochs and not args.data:  # the data set's own record keeps a published test split whole
        sparse = sparse.replace(seen=dense.seen | subject.dataset(moved_to).seen)
    export.save(sparse, out, args.force)
    print(
        f"On {len(test):,} examples of {source}:\n{comparison(dense, sparse, test.images, test.labels, eps)}"
    )
    return 0
