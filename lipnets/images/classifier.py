"""The `Classifier`, as users hold, save and export it."""

import os
from pathlib import Path
from typing import Any

from lipnets.certification.certifiable import trusted_layers
from lipnets.errors import UserError
from lipnets.images import serialization, vnnlib
from lipnets.images.predictor import Predictor, checked_offsets, checked_temperature
from lipnets.io import model_file
from lipnets.io.files import user_path
from lipnets.runs import folder


class Classifier(Predictor):
    """A model with its trained variables. It takes examples and labels in every form that `fit` does.

    An edit of an attribute, even deep inside `variables`, applies to every later call. For an edited
    copy, use `replace`. A classifier survives `pickle`, but only a file from `save` is promised to open in
    later releases.

    Args:
        model: a Flax module that gives logits. Only a model or `Sequential` of known layers is certified.
        variables: all that `model.init` returns, trained. They are copied.
        inputs: an example's shape and range, if the model does not state them.
        class_names: a name for each logit; by default its number.
        config: the settings that it was trained with, kept as a record.
        temperature: what `probabilities` divides the logits by. None: the one that training learned.
        offsets: what `probabilities` then adds to each class's logit, to undo training with `balance`.
        calibrated: whether those two were fitted on examples that training had not seen.
        seen: hashes of the training examples, by which reports tell them from test data.
        selection: the models that `fit` tried before it chose this one, with their validation scores.

    Example:
        >>> model = lipnets.models.SortNet(3, width=4, depth=2, inputs=lipnets.InputSpec((2,)))
        >>> lipnets.Classifier(model, model.init(jax.random.key(0), np.zeros((1, 2))))
        Classifier(SortNet, 24 parameters, inputs (2,), 3 classes)
    """

    card: dict[str, Any] | None = None  # how a model from `pretrained` was made

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one portable file, which `lipnets.load` reads.

        Args:
            path: the file to write, usually ending in `.npz`.

        Example:
            >>> classifier = lipnets.testing.smallest_entry(2)
            >>> classifier.save("model.npz")
        """
        now = self._current()
        stored = serialization.Stored(
            now.evaluator.model,
            now.evaluator.variables,
            now.inputs,
            now.class_names,
            self.config,
            checked_temperature(self.temperature),
            checked_offsets(self.offsets, len(now.class_names)),
            self.calibrated,
            self.seen,
            self.selection,
        )
        serialization.write(user_path(path, "The model file"), stored)

    def export_onnx(self, path: str | os.PathLike[str], *, verifier: bool = False) -> None:
        """Writes an ONNX file that maps `x` to `logits` and a proved `radius`, if it passes its check.

        Args:
            path: the file to write, ending in `.onnx`.
            verifier: write only the logits of one example, in operators that verifiers read. Needs rho = 0.

        Example:
            >>> import onnxruntime
            >>> lipnets.testing.smallest_entry(2).export_onnx("model.onnx")
            >>> session = onnxruntime.InferenceSession("model.onnx")
            >>> logits, radius = session.run(None, {"x": np.float32([[0.1, 0.9]])})
            >>> round(radius.item(), 2)
            0.4
        """
        from lipnets.images.onnx_export import for_services, for_verifiers  # these need an extra

        (for_verifiers if verifier else for_services).export(self, user_path(path, "The ONNX file"))

    def export_vnnlib(
        self, folder: str | os.PathLike[str], images: Any, labels: Any, eps: float | str
    ) -> list[Path]:
        """Writes a VNN-LIB 1.0 file for each example. A verifier's "unsat" says that the example is robust.

        Args:
            folder: where `0.vnnlib`, `1.vnnlib` and so on go, in place of all that an earlier call
                wrote there. Their paths are returned.
            images: the examples.
            labels: indices or class names. With None, the predictions stand in.
            eps: the largest change of any one entry, in the inputs' units.

        Example:
            >>> classifier = lipnets.testing.smallest_entry(2)
            >>> [path.name for path in classifier.export_vnnlib("properties", [[0.1, 0.9]], None, 0.2)]
            ['0.vnnlib']
        """
        return vnnlib.write(self, user_path(folder, "The folder"), images, labels, eps)


def read(path: Path) -> Classifier:
    with model_file.opened(path) as stored:
        parts = serialization.read(stored)
    return Classifier(*parts)


def load_init(init: Classifier | str | os.PathLike[str]) -> Classifier:
    """The classifier that a run starts from, given as itself or by its path."""
    if isinstance(init, str | os.PathLike):
        if (kind := model_file.kind_of(path := folder.model_path(init))) != "images":
            raise UserError(
                f"init must be a Classifier, or its run folder or file; {init} is of the task {kind}."
            )
        init = read(path)
    if not isinstance(init, Classifier):
        raise UserError(f"init must be a Classifier, or its run folder or file; got a {type(init).__name__}.")
    trusted_layers(init.model, init.variables, init.inputs)  # refused now, and not after training
    return init
