"""Shows that anonymous memory does not follow the size of a data set. Linux only.

Writes synthetic ImageNet64 batches with as many training images as Tiny ImageNet, and with ten times as
many. For each, a fresh process builds the cache and reads one shuffled epoch, while this one samples its
RssAnon. The larger set needs 25 GB under --scratch, which is freed at the end.

    python benchmarks/data_memory.py [--images 100000] [--scratch DIR]
"""

import argparse
import multiprocessing
import os
import re
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from lipnets import data
from lipnets.training import batches

ROW = 3 * 64 * 64
BATCH_SIZE = 1024


def write_batch(path: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    block = rng.integers(0, 256, (500, ROW), np.uint8)
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("labels.npy", "w") as file:
            np.save(file, rng.integers(1, 1001, count))
        with archive.open("data.npy", "w", force_zip64=True) as file:
            header = {"descr": "|u1", "fortran_order": False, "shape": (count, ROW)}
            np.lib.format.write_array_header_1_0(file, header)
            for start in range(0, count, len(block)):
                file.write(block[: count - start].data)


def load_and_read(folder: Path) -> None:
    os.environ["LIPNETS_CACHE"] = str(folder / "cache")
    train = data.load("imagenet64", folder / "source", validation=0.01).train

    def read(step: int) -> np.ndarray:
        return train.images[batches.batch_indices(0, step, len(train), BATCH_SIZE)]

    steps = batches.steps_per_epoch(len(train), BATCH_SIZE)
    seen = sum(len(batch) for batch in batches.prefetch(read, range(steps)))
    assert seen == steps * BATCH_SIZE


def peak_anonymous_bytes(images: int, scratch: str | None) -> int:
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        (source := Path(name) / "source").mkdir()
        for i in range(1, 11):
            write_batch(source / f"train_data_batch_{i}.npz", images // 10)
        write_batch(source / "val_data.npz", 1000)
        child = multiprocessing.get_context("spawn").Process(target=load_and_read, args=(Path(name),))
        child.start()
        peak = 0
        while child.is_alive():
            if found := re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{child.pid}/status").read_text()):
                peak = max(peak, 1024 * int(found[1]))
            child.join(0.005)
        if child.exitcode:
            raise SystemExit(f"Reading failed with exit code {child.exitcode}.")
        return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=100_000, help="training images in the smaller set")
    parser.add_argument("--scratch", help="a folder on disk (default: the temporary folder)")
    arguments = parser.parse_args()
    peaks = []
    for images in (arguments.images, 10 * arguments.images):
        peaks.append(peak_anonymous_bytes(images, arguments.scratch))
        print(
            f"{images:>9,} images, {images * ROW / 1e9:5.1f} GB: peak RssAnon {peaks[-1] / 1e6:.0f} MB",
            flush=True,
        )
    print(f"Ten times the data takes {peaks[1] / peaks[0]:.2f} times the anonymous memory.")


if __name__ == "__main__":
    main()
