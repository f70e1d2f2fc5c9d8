"""Time and peak memory of whole `lipnets train` runs, on generated edge lists as dense as BlogCatalog.

python benchmarks/graph_scale.py [--nodes 10000 100000] [--task nodes]
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from lipnets.graphs import generated
from lipnets.graphs.attacks import edge_list


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--task", choices=("nodes", "embedding"), default="nodes")
    args = parser.parse_args()
    print("| Nodes | Edges | Rows | Seconds | Of those, training | Peak GB | Result |")
    for nodes in args.nodes:
        with tempfile.TemporaryDirectory() as scratch:
            graph, data = (
                generated.communities(nodes, classes=40, degree=65, mixing=0.6),
                Path(scratch, "data"),
            )
            data.mkdir()
            np.savetxt(data / "edges.txt", edge_list(graph.adjacency), "%d")
            np.savetxt(data / "labels.txt", np.c_[:nodes, graph.classes], "%d")
            for rows in ("adjacency", "diffused"):
                run, began = Path(scratch, rows), time.monotonic()
                command = [sys.executable, str(Path(__file__).parents[1] / "train.py"), "--workdir", str(run)]
                command += [
                    f"--config=ernn_{args.task}",
                    f"--config.data.dir={data}",
                    f"--config.graph.rows={rows}",
                ]
                quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
                _, _, usage = os.wait4(
                    os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet), 0
                )
                seconds, report = time.monotonic() - began, json.loads((run / "report.json").read_text())
                print(
                    f"| {nodes:,} | {graph.adjacency.nnz // 2:,} | {rows} | {seconds:.0f} "
                    f"| {report['training_seconds']:.0f} | {usage.ru_maxrss / 1e6:.2f} "
                    f"| {report.get('accuracy', report.get('nmi')):.3f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
