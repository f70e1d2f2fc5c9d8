"""How the time of each attack on a graph's edges grows with the graph, with and without its shortcut.

python benchmarks/edge_attacks.py [--nodes 10000 100000] [--degree 20]

The shortcuts are GC-RWCS's sparse steps and NEA's Chebyshev filter. Times are of the processor, so set
OPENBLAS_NUM_THREADS=1.

One run on one shared core of an AMD EPYC, in seconds at 10,000 and 100,000 nodes: gc_rwcs took 2.0 and 25.1,
or 2.3 and 48.6 without its shortcut; nea took 2.4 and 43.1, or 8.5 and 210.8. Each flips the same edges
either way. Both still grow faster than the graph, probably because their arrays outgrow the cache.
"""

import argparse
import time
from unittest import mock

import numpy as np

from lipnets.graphs import attacks, generated, spectrum

WITHOUT = {
    "gc_rwcs": mock.patch.object(attacks, "SPARSE_COST", np.inf),
    "nea": mock.patch.object(spectrum, "FILTERED_FROM", np.inf),
}


def timed(name: str, adjacency: attacks.Adjacency) -> tuple[attacks.Adjacency, float]:
    began = time.process_time()
    attacked = attacks.ATTACKS[name](adjacency, 0.1, np.random.default_rng(0))
    return attacked, time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--degree", type=int, default=20)
    args = parser.parse_args()
    print("| Attack | Nodes | Seconds | Without its shortcut | Ratio | Edges that differ |")
    for name, without in WITHOUT.items():
        for nodes in args.nodes:
            adjacency = generated.communities(nodes, classes=40, degree=args.degree, mixing=0.6).adjacency
            attacked, seconds = timed(name, adjacency)
            with without:
                plain, slow = timed(name, adjacency)
            print(
                f"| `{name}` | {nodes:,} | {seconds:.1f} | {slow:.1f} | {slow / seconds:.1f} "
                f"| {(attacked != plain).nnz // 2} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
