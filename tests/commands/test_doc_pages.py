"""The pages themselves: their commands are found, their listings run, and what they name exists."""

import dataclasses
import functools
import importlib
import re

import numpy as np
import pytest
from documented import (
    COMMANDS,
    FENCED,
    OTHER_PROGRAMS,
    PAGES,
    ROOT,
    commands_in_page,
    docstring,
    is_command,
    spans,
)

import lipnets
from lipnets import config


def test_commands_are_found_in_every_form():
    page = """Use `lipnets certify`, `certify.py --audit`, `w @ x` or
`taskset -c 0 python benchmarks/x.py ...`.
```sh
for seed in 0 1; do
  python train.py [--workdir DIR] \\
    --config.seed=$seed  # why
done
curl somewhere
```
```
photos/
```
"""
    found = list(commands_in_page(page))
    assert list(map(str, found)) == [
        "lipnets train --workdir DIR --config.seed=1",
        "curl somewhere",
        "lipnets certify --help",
        "benchmarks/x.py",
    ]
    assert not found[1].ours
    assert found[1].program not in OTHER_PROGRAMS


def test_each_config_documents_its_own_command():
    for path in (ROOT / "configs").glob("*.py"):
        assert f"python train.py --config configs/{path.name}" in docstring(path)


def test_the_make_targets_exist():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    named = {word for c in COMMANDS if c.program == "make" for word in c.args if "=" not in word}
    assert named <= set(targets)


def run_listings(page):
    """Returns the names that they define. Listings with prompts are doctests, in tests/notebook."""
    listings, names = FENCED.findall((ROOT / page).read_text("utf-8")), {}
    exec("\n".join(code for language, code in listings if language == "python"), names)
    return names


def test_the_python_listings_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_listings("docs/training.md")["get_config"]().model.width == 1024
    assert run_listings("docs/data.md")["dataset"].class_names == ("cat", "dog")


@pytest.mark.parametrize("as_pasted", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_readme_s_python_runs(as_pasted, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if not as_pasted:  # on fewer test digits, and without the search
        digits = lipnets.data.load("mnist_sample")
        digits = dataclasses.replace(digits, test=digits.test.take(np.arange(64)))
        monkeypatch.setattr(lipnets.data, "load", {"mnist_sample": digits}.get)
        linear = functools.partial(lipnets.fit, model="sortnet_linear", depth=0, epochs=10, warp=0)
        monkeypatch.setattr(lipnets, "fit", linear)
    run_listings("README.md")
    pretrained, own = map(float, re.findall(r"certified_accuracy +([\d.]+)%", capsys.readouterr().out))
    assert pretrained > 90
    assert own > (85 if as_pasted else 25)


def test_the_reference_lists_the_names_that_the_manual_uses():
    listed = set(re.findall(r"^   lipnets\.(\S+)$", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE))
    packages = {name.partition(".")[0] for name in listed if "." in name}
    text = "\n".join(path.read_text("utf-8") for path in [*PAGES, *(ROOT / "notebooks").glob("*.ipynb")])
    used = {
        f"{package}.{name}"
        for package, name in re.findall(rf"\b({'|'.join(packages)})\.(\w+)", text)
        if name in importlib.import_module(f"lipnets.{package}").__all__
    }
    assert {"layers.Residual", "data.load"} <= used
    assert (used | set(lipnets.__all__)) - listed == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_flags_and_fields_named_in_the_text_exist(page):
    sources = [*(ROOT / "lipnets" / "cli").glob("*.py"), *(ROOT / "benchmarks").glob("*.py")]
    known = {"--help"} | {flag for path in sources for flag in re.findall(r'"(--[\w-]+)"', path.read_text())}
    text = " ".join(span for span in spans(page.read_text("utf-8")) if not is_command(span))
    assert set(re.findall(r"(?<!\S)--[\w-]+", text)) <= known
    fields = re.findall(r"(?:(?<!\S)|--config\.)((?:data|model|train|graph|ernn|log)\.\w+)(?![\w.(])", text)
    files = (".npz", ".pth", ".py", ".zip")
    code = {f"data.{name}" for name in dir(lipnets.data)}
    unknown = set(fields) - set(config.flatten(config.DEFAULTS)) - code
    assert [field for field in unknown if not field.endswith(files)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.+)", FENCED.sub("", path.read_text("utf-8")), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    prose = re.sub(r"`[^`]+`", "", FENCED.sub("", page.read_text("utf-8")))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
