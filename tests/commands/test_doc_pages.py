"""The pages themselves: their commands are found, their listings run, and what they name exists."""

import re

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


@pytest.mark.parametrize("page", ["configs.md", "data.md", "kernels.md"])
def test_the_python_listings_run(page, tmp_path, monkeypatch):
    """Those with prompts are doctests, in tests/notebook."""
    monkeypatch.chdir(tmp_path)
    listings = FENCED.findall((ROOT / "docs" / page).read_text("utf-8"))
    namespace = {}
    exec("\n".join(code for language, code in listings if language == "python"), namespace)
    assert {"get_config", "dataset", "upper"} & set(namespace)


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
