"""How each documented benchmark is run in seconds, and what it must then print."""

import runpy
import sys

import jax
from documented import (
    ROOT,
)
from stand_ins import TINY

# These flags are appended, and so replace the documented ones.
SMALLEST = {
    "certify.py": "--repeats 1",
    "certify_memory.py": "--side 8 --counts 2 4",
    "data_memory.py": "--images 200 --scratch .",
    "families.py": "--only maxmin --eps 0.1 --set model.width=8 train.epochs=1 train.batch_size=8",
    "graph_scale.py": "--nodes 400",
    "graph_sets.py": "--seeds 1 --episodes 2 --set model.width=8 train.epochs=1 graph.folds=2",
    "graph_votes.py": "--name auto --seeds 1 --only structure --set train.epochs=1 train.batch_size=8",
    "ibp.py": "--epochs 1 --channels 2 --hidden 4",
    "ibp_plot.py": "",
    "kernels.py": "--batch 32 --width 16 --p 8 --seconds 0.001",
    "onnx_export.py": "",
    "predict_memory.py": "--counts 10 20",
    "rounding_cost.py": "",
    "tables.py": "--folds 1 --effort 0.05 --rows 60 --fits 1",
    "train_step.py": "--steps 1 " + " ".join(f"--config.{field}={value}" for field, value in TINY.items()),
}
# What each prints last, or else a row of its table without the bars. `#` stands for a number.
RESULTS = {
    "certify.py": "# s # x inference",
    "certify_memory.py": "4 images: # MB, # times the first",
    "data_memory.py": "takes # times the anonymous memory",
    "families.py": "maxmin 0.1 # 1 # #",
    "graph_scale.py": "400 # # # # # #%",
    "graph_sets.py": "clean # ± #",
    "graph_votes.py": "structure # ± #",
    "ibp.py": "#% clean, #% certified",
    "ibp_plot.py": r"IBP.* \[\(#, #\)",
    "kernels.py": "# # #.* peak memory of the process: # GB",
    "onnx_export.py": "ONNX's radius over it: median #, most #",
    "predict_memory.py": "20 files: # MB",
    "rounding_cost.py": "# points lost",
    "tables.py": "mean of the sets with folds # # # #|width_penalty=1 -?# -?# #|60 1 # # #|recall=0.9 # #",
    "train_step.py": "# m?s a step, #|mean of all steps: # s, # x",
}
TOO_LARGE = {
    "cuda_counts.py": "takes minutes",
    "cuda_sparse.py": "takes minutes",
    "gpu_check.py": "takes minutes, even with --small",
    "impossibility.py": "has no smaller size",
    "own_images.py": "needs three published data sets",
    "presets.py": "trains whole presets, in processes of their own",
}


def run_script(name, args, patch):
    path = str(ROOT / "benchmarks" / name)
    patch.syspath_prepend(ROOT / "benchmarks")
    patch.setattr(sys, "argv", [path, *args])
    with jax.numpy_rank_promotion("allow"):  # JAX's default, which a script would have
        runpy.run_path(path, run_name="__main__")
