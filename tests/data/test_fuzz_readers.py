"""Damages valid files at random. A reader must return sound data or raise UserError.

LIPNETS_FUZZ_SECONDS is the time per format, and LIPNETS_FUZZ_SEED picks the sequence of damage.
"""

import itertools
import os
import random
import shutil
import time

import datasets
import graph_files
import numpy as np
import pytest

from lipnets import data
from lipnets.errors import UserError
from lipnets.graphs import generated
from lipnets.graphs.readers import loading

GREY = datasets.examples(10, (4, 4, 1)), datasets.examples(3, (4, 4, 1))
COLOUR = datasets.examples(10, (4, 4, 3)), datasets.examples(3, (4, 4, 3))
CIFAR = datasets.examples(5, (32, 32, 3)), datasets.examples(1, (32, 32, 3))


def images(folder):
    for i, suffix in enumerate(("png", "jpg", "gif", "bmp", "tif", "webp", "ppm")):
        datasets.write_image(folder / f"{i % 2}/{i}.{suffix}", COLOUR[0][0][i])


def archive(kind):
    def write(folder):
        shutil.make_archive(
            folder / "set", kind, datasets.write_class_folders(folder.with_name("a"), COLOUR[1])
        )

    return write


def arrays(folder):
    np.savez(folder / "set.npz", x=COLOUR[0][0] / 255, y=COLOUR[0][1], class_names=list("abc"), range=(0, 1))


WRITERS = {
    "idx": lambda folder: datasets.write_idx(folder, *GREY),
    "idx.gz": lambda folder: datasets.write_idx(folder, *GREY, gzipped=True),
    "cifar": lambda folder: datasets.write_cifar(folder, *CIFAR, classes=100),
    "pickle": lambda folder: datasets.write_cifar(folder, *CIFAR, classes=100, python=True, protocol=4),
    "tinyimagenet": lambda folder: datasets.write_tiny_imagenet(folder, COLOUR[1], COLOUR[1]),
    "imagenet64": lambda folder: datasets.write_imagenet64(folder, *COLOUR),
    "tfds": lambda folder: datasets.write_tfds(folder, {"train": COLOUR[0]}),
    "images": images,
    "npz": arrays,
    "zip": archive("zip"),
    "tar": archive("tar"),
    "tar.gz": archive("gztar"),
}


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 6])):
        # Headers and directories sit at the two ends.
        near = min(len(content), int(rng.expovariate(1 / 40)))
        at = rng.choice([near, len(content) - near, rng.randint(0, len(content))])
        size = rng.choice([1, 1, 2, 4, 8])
        new = rng.choice([rng.randbytes(size), b"\xff" * size, bytes(size), b"\x7f" * size, b"9" * size, b""])
        content[at : at + rng.choice([size, size, size, 0, len(content)])] = new
    return content


def fuzz(folder, read):
    """Calls `read(case)` with one of the folder's files damaged, until the time is up."""
    files = {path: path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}
    seed, refused = os.environ.get("LIPNETS_FUZZ_SEED", "0"), 0
    deadline = time.monotonic() + float(os.environ.get("LIPNETS_FUZZ_SECONDS", "4"))
    for case in itertools.count():
        rng = random.Random(f"{seed} {case}")
        path = rng.choice(list(files))
        path.write_bytes(damaged(files[path], rng))
        try:
            read(case)
        except UserError:
            refused += 1
        path.write_bytes(files[path])
        if case >= 20 and time.monotonic() > deadline:
            break
    print(f"{case + 1} cases, {refused} refused")
    assert refused


@pytest.mark.slow
@pytest.mark.parametrize("kind", WRITERS)
def test_damaged_files_never_crash_a_reader(tmp_path, kind):
    (folder := tmp_path / "set").mkdir()
    WRITERS[kind](folder)
    intact = data.load("auto", folder, holdout=0)

    def read(case):
        if case % 4:
            loaded = data.load("auto", folder, holdout=0)
            spec, classes, split = loaded.spec, len(loaded.class_names), loaded.train
        else:
            spec, classes = intact.spec, len(intact.class_names)
            split = data.read_examples(folder, spec, intact.class_names)
        assert len(spec.to_float(split.images)) == len(split.labels) > 0
        assert -1 <= split.labels.min() <= split.labels.max() < classes

    fuzz(folder, read)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["edge_list", "planetoid", "npz", "mat", "tu"])
def test_damaged_files_never_crash_a_graph_reader(tmp_path, kind):
    def read(case):
        graph = loading.load_set(tmp_path).union if kind == "tu" else loading.load_graph(tmp_path)
        graph.adjacency.check_format(full_check=True)
        assert graph.adjacency.shape == (len(graph), len(graph))
        assert (graph.adjacency != graph.adjacency.T).nnz == 0
        assert graph.classes.max() < len(graph.class_names)

    fuzz(getattr(graph_files, kind)(tmp_path), read)


@pytest.mark.slow
def test_a_damaged_split_never_crashes_its_reader(tmp_path):
    graph = generated.communities(12)
    (tmp_path / "split.json").write_text('{"train": ["0", 1, 2.0], "valid": [3], "idx_test": [4, 11]}')

    def read(case):
        nodes = np.concatenate(list(loading.load_split(tmp_path / "split.json", graph).values())).tolist()
        assert len(set(nodes) & set(range(12))) == len(nodes)

    fuzz(tmp_path, read)
