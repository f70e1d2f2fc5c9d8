"""Running a graph under ONNX Runtime, which every export must pass before its file is written."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from lipnets.errors import UserError
from lipnets.io import files

SUFFIX = ".onnx"
LEVELS = onnxruntime.GraphOptimizationLevel


def session(content: bytes, optimised: bool = True) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = LEVELS.ORT_ENABLE_ALL if optimised else LEVELS.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def failed(finding: str) -> UserError:
    return UserError(
        f"The export failed its check under ONNX Runtime {onnxruntime.__version__}: {finding}. Nothing was "
        "written. Try another version of onnxruntime, and please report this."
    )


def check_path(path: Path) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file, such as {path / 'model.onnx'}.")
    if path.suffix.lower() != SUFFIX:
        raise UserError(f"The name of an ONNX file ends in {SUFFIX}; got {path}.")


def write(path: Path, content: bytes) -> None:
    with files.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(path) as scratch:
        scratch.write_bytes(content)


def describe(model: onnx.ModelProto, entries: Mapping[str, Any]) -> None:
    """Every value is JSON."""
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in entries.items()})
