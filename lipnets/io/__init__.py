"""Files: guarded writes, model files, ONNX, delimited text, archives and downloads."""
