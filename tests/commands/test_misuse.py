"""Each kind of misuse gives the right result, or names its cause and loses nothing."""

import gzip
import json
import os
import shlex
import shutil
import struct
import subprocess
import sys
import tarfile
from pathlib import Path

import jax
import numpy as np
import pytest
import training_runs

import lipnets
from lipnets import cli, config, data
from lipnets.errors import UserError
from lipnets.graphs.readers import loading
from lipnets.io import limits
from lipnets.runs import driver, preflight

TINY = "--config.model.width=8 --config.train.epochs=1 --config.train.batch_size=16"
TRAIN = f"train --config custom --config.data.dir=bars.npz --config.model.depth=2 {TINY}"
NODES = f"train --config ernn_nodes {TINY}"
X, Y = np.zeros((2, 6, 6, 1), np.uint8), np.array([0, 1])


def main(command):
    return cli.main(shlex.split(command))


def write(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def edit(name, **changes):
    write(name, json.dumps(json.loads(Path(name).read_text()) | changes))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("misuse"))
        training_runs.write_bars("bars.npz", train=32, test=9)
        assert main(f"{TRAIN} --workdir run") == 0
    return folder


@pytest.fixture(autouse=True)
def here(trained, tmp_path, monkeypatch):
    """A current folder with `bars.npz` and a finished `run` of two steps."""
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "here"))
    return tmp_path / "here"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{TRAIN} --config.model.width=1e30", "model.width must be at most"),
        (f"{TRAIN} --config.model.width=1e9", "Lower model.width"),
        (f"{TRAIN} --config.model.depth=1e9", "model.depth must be at most"),
        (f"{TRAIN} --config.train.epochs=3e9", "Lower train.epochs"),
        (f"{TRAIN} --config.train.batch_size=1e9", "Lower train.batch_size"),
        (f"{TRAIN} --config.data.crop=1e6", "images are 6 x 6"),
        (f"{TRAIN} --config.data.resize=5000", "1 to 1024"),
        (f"{TRAIN} --config.eps=0,1", "such as 0.1"),
        (f"{TRAIN} --config.data.dir=/dev/null", "regular file"),
        (f"{TRAIN} --config.task=nodes", "model.name=ernn"),
        (f"{TRAIN} --config.model.name=conv_sortnet_mlp", "smaller kernel"),
        (f"{TRAIN} --config.ernn.terms=3 --config.data.dir=none", "ernn.terms has no effect"),
        (f"{NODES} --config.data.resize=8 --config.data.dir=none", "data.resize has no effect"),
        (f"{NODES} --config.data.dir=bars.npz", "no matrix named"),
        (f"{NODES} --config.graph.split_file=run", "not a file"),
        (f"{TRAIN} --workdir ''", "--workdir: it must be a path"),
        (f"{TRAIN} --workdir bars.npz/run", "Not a directory"),
        (f"{TRAIN} --workdir {'x' * 300}", "too long"),
        ("train --config run/config.json", "is a Python file"),
        ("train --config ~no-such-user/a.py", "no config file"),
        ("certify --workdir ~no-such-user/run", "no run folder"),
        ("certify --workdir run/checkpoints", "Is it a run folder?"),
        ("certify --model run/config.json", "not a lipnets model"),
        ("certify --workdir run --data ''", "must be a path"),
        ("certify --workdir run --data run", "curves.png has shape"),
        ("export loop", "no run folder"),
        ("summarize loop", "no finished run"),
    ],
)
def test_a_bad_command_is_named_and_changes_nothing(command, cause, here, capsys, monkeypatch):
    monkeypatch.setattr(preflight, "device_memory", lambda: 1e10)
    os.symlink("loop", "loop")
    before = training_runs.contents(here)
    assert main(command) == 2
    assert cause in capsys.readouterr().err
    assert training_runs.contents(here) == before


@pytest.mark.parametrize("error", [MemoryError(), jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: 9 GB")])
def test_running_out_of_memory_is_named(error, monkeypatch, capsys):
    def fail(*_):
        raise error

    monkeypatch.setattr(driver, "train", fail)
    assert main(TRAIN) == 2
    assert "Out of memory" in capsys.readouterr().err


def config_file(result):
    head = "import sys\nfrom ml_collections import *\nfrom lipnets.config import DEFAULTS\n"
    return write("mine.py", f"{head}def get_config():\n    return {result}\n")


@pytest.mark.parametrize("kind", ["ConfigDict", "FrozenConfigDict"])
def test_a_complete_config_is_converted_like_an_override(kind):
    fields = "{'eps': '1/4', 'seed': 1e3, 'data': DEFAULTS['data'] | {'flip': 'false'}}"
    loaded = config.load(config_file(f"{kind}(DEFAULTS | {fields})"), {"model.k": 3})
    assert repr((loaded.eps, loaded.seed, loaded.data.flip, loaded.model.k)) == "(0.25, 1000, False, 3)"


@pytest.mark.parametrize(
    ("result", "cause"),
    [("sys.exit(0)", "line 5: SystemExit"), ("{'seed': True}", "a number"), ("{'eps': None}", "got None")],
)
def test_a_bad_config_file_is_named(result, cause):
    with pytest.raises(UserError, match=cause):
        config.load(config_file(result))


PROGRESS = "run/checkpoints/2/progress/metadata"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda: shutil.rmtree("run/checkpoints"), "lost its checkpoint"),
        (lambda: os.rename("run/checkpoints/2", "run/checkpoints/7"), "renamed"),
        (lambda: os.remove(PROGRESS), "is damaged"),
        (lambda: edit(PROGRESS, history=[{}]), "malformed"),
        (lambda: edit(PROGRESS, seconds=None), "malformed"),
        (lambda: edit("run/config.json", config={"data": "x"}), "another run"),
    ],
)
def test_a_damaged_run_is_not_resumed_and_keeps_its_results(damage, cause, here, capsys):
    os.remove("run/report.json")
    before = training_runs.weights(here / "run"), training_runs.metrics(here / "run")
    damage()
    assert main(f"{TRAIN} --workdir run") == 2
    assert cause in capsys.readouterr().err
    assert (training_runs.weights(here / "run"), training_runs.metrics(here / "run")) == before


@pytest.mark.parametrize("name", ["run/model.npz", "run/report.json"])
def test_a_finished_run_with_a_cut_file_says_how_to_mend_it(name, here, capsys):
    before = training_runs.weights(here / "run")
    write(name, "")
    assert main(f"{TRAIN} --workdir run") == 2
    assert "If you delete that file" in capsys.readouterr().err
    os.remove(name)
    assert main(f"{TRAIN} --workdir run") == 0
    assert training_runs.weights(here / "run") == before


def test_an_edited_report_is_printed_as_it_is(capsys):
    edit("run/report.json", clean_accuracy="unknown")
    assert main(f"{TRAIN} --workdir run") == 0
    assert "unknown" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: lipnets.load(None), "must be a path"),
        (lambda: lipnets.load("x" * 300), "no run folder"),
        (lambda: lipnets.load("run").save(None), "must be a path"),
        (lambda: lipnets.load("run").certify(X, [[0], [1, 2]], 0.1), "labels differ in shape"),
        (lambda: lipnets.load("run").certify(Y, X, 0.1), "inputs of shape"),
        (lambda: lipnets.load("run").certify(X, Y, [0.1, 0.2]), "eps must be"),
        (lambda: lipnets.fit(X, Y, eps=0.1, workdir=3), "must be a path"),
        (lambda: lipnets.InputSpec(5), "shape must be"),
        (lambda: lipnets.InputSpec((2,), norm="linf"), "norm must be"),
        (lambda: lipnets.InputSpec((2.5,)), "shape must be"),
        (lambda: lipnets.InputSpec((4, 4, 3), std=(0.2, 0.3, 0.2)), "one number"),
        (lambda: data.load("auto", 3), "must be a path"),
        (lambda: data.read_examples("bars.npz", (6, 6, 1), "abc"), "InputSpec"),
    ],
)
def test_a_bad_call_is_named(call, cause):
    with pytest.raises(UserError, match=cause):
        call()


def split(text):
    graph = loading.load_graph(write("edges.csv", "1,2\n2,3\n"))
    return [nodes.tolist() for nodes in loading.load_split(write("split.json", text), graph).values()]


def test_a_split_may_be_spelt_in_the_usual_ways(caplog):
    assert split('{"Train": [1.0], "valid": ["2"], "idx_test": [2], "tset": [1]}') == [[0], [1], [2]]
    assert "'tset', which is no split" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[1, 2]", "does not name its splits"),
        ('{"train": "12"}', "no list"),
        ('{"train": {"1": true, "2": false}}', "no list"),
        ('{"idx_train": [true, false]}', "lists True"),
        ('{"train": [9]}', "lists 9"),
    ],
)
def test_a_bad_split_is_named(text, cause):
    with pytest.raises(UserError, match=cause):
        split(text)


def test_tu_files_are_found_in_any_case():
    parts = {"a.TXT": "1, 2\n", "graph_indicator.txt": "1\n1\n", "Graph_Labels.txt": "1\n"}
    for name, text in (parts | {"node_labels.TXT": "7\n3\n"}).items():
        write(f"toy/TOY_{name}", text)
    assert loading.load_set("toy").union.class_names == ("3", "7")


def test_too_many_lines_are_refused_before_they_are_parsed(monkeypatch):
    monkeypatch.setattr(limits, "EDGES", 4)
    with pytest.raises(UserError, match="1,001 lines, past the limit of 4"):
        loading.load_graph(write("edges.csv", '"unparsable\n' + "1,2\n" * 1000))


CAPPED = """
import resource, sys
from lipnets import data
from lipnets.graphs.readers import loading
from lipnets.errors import UserError

readers = dict(images=lambda path: data.load("auto", path), graph=loading.load_graph, set=loading.load_set)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30,) * 2)
for path in sys.argv[1:]:
    try:
        print(readers[path.split("-")[0]](path))
    except UserError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_inputs_past_the_limits_are_refused_under_a_memory_cap():
    os.mkdir("images-wide")
    for name in ("a", "b"):
        write(f"images-wide/{name}/1.pgm", b"P5 9000 9000 255 ")
    np.savez_compressed("images-large.npz", x=np.zeros((2, 2100, 2100), np.uint8), y=[0, 1])
    member = tarfile.TarInfo("a/1.png")
    member.size = 2**32
    write("images-bomb.tgz", gzip.compress(member.tobuf()) + gzip.compress(bytes(2**22)) * 1024)
    for stem in ("train", "t10k"):
        write(f"images-idx/{stem}-images-idx3-ubyte", struct.pack(">4i", 2051, 2**30, 28, 28))
        write(f"images-idx/{stem}-labels-idx1-ubyte", struct.pack(">2i", 2049, 2**30))
    os.truncate(write("graph-huge.csv", ""), 2**31)
    write("graph-long.csv.gz", gzip.compress(b"1,2\n" * 10**6) * 51)
    np.savez("graph-nodes.npz", adj_data=[1], adj_row=[0], adj_col=[1], adj_shape=[10**9, 10**9])
    write("graph-sparse/edges.csv", "".join(f"{i + 1},{i}\n" for i in range(20_000)))
    write("graph-sparse/features.csv", "0" + ",1" * 20_000)
    write("set-long/T_A.txt", "1,2\n")
    write("set-long/T_graph_indicator.txt", "1\n" * 6_000_000)
    expected = {
        "images-wide": "limit of 67,108,864",
        "images-large.npz": "4,194,304 values",
        "images-bomb.tgz": "limit of 200 times",
        "images-idx": "limit of 33,554,432",
        "graph-huge.csv": "limit of 536,870,912",
        "graph-long.csv.gz": "limit of 50,000,000",
        "graph-nodes.npz": "limit of 5,000,000",
        "graph-sparse": "lacks 20,000 node(s)",
        "set-long": "limit of 5,000,000",
    }
    done = subprocess.run([sys.executable, "-c", CAPPED, *expected], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for cause, line in zip(expected.values(), done.stdout.splitlines(), strict=True):
        assert cause in line
