"""Processor time and peak memory of `train` and `certify`, on generated graphs with 10 edges a node.

python benchmarks/graph_scale.py [--nodes 5000 50000] [--config ernn_votes]
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from lipnets.graphs import generated
from lipnets.graphs.attacks import edge_list


def measured(*words: object) -> str:
    """The processor seconds and the peak GB of a command, as two cells."""
    command = [sys.executable, *map(str, words)]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet), 0)
    if status:
        raise SystemExit(f"{words[0]} failed.")
    return f"{usage.ru_utime + usage.ru_stime:.0f} | {usage.ru_maxrss / 1e6:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[5_000, 50_000])
    parser.add_argument("--config", choices=("ernn_votes", "ernn_certified"), default="ernn_votes")
    args, root = parser.parse_args(), Path(__file__).parents[1]
    print("| Nodes | Edges | Train: seconds | Peak GB | Certify: seconds | Peak GB | Certified |")
    for nodes in args.nodes:
        with tempfile.TemporaryDirectory() as scratch:
            graph, run = generated.communities(nodes, classes=10, degree=20, mixing=0.4), Path(scratch, "run")
            (data := Path(scratch, "data")).mkdir()
            table = {"fmt": "%d", "delimiter": ",", "comments": ""}
            np.savetxt(data / "edges.csv", edge_list(graph.adjacency), header="u,v", **table)
            np.savetxt(data / "labels.csv", np.c_[:nodes, graph.classes], header="id,label", **table)
            flags = f"--config={args.config}", f"--config.data.dir={data}"
            costs = measured(root / "train.py", "--workdir", run, *flags), measured(root / "certify.py", run)
            share = json.loads((run / "certify-flips" / "report.json").read_text())["certified_accuracy"]
            print(
                f"| {nodes:,} | {graph.adjacency.nnz // 2:,} | {' | '.join(costs)} | {share:.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
