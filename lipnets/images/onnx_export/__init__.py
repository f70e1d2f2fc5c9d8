"""ONNX files: one for services, with a proved radius, and one for verifiers. See docs/deploy.md."""

import lipnets.io.onnx  # noqa: F401  (it names the extra, if that is missing)
