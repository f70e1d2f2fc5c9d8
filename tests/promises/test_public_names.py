"""Programs are written against `public.txt`. Lines may be added to it, but never changed or removed."""

import contextlib
import dataclasses
import importlib
import inspect
import io
import re
from pathlib import Path

from lipnets import cli, config
from lipnets.attacks.lipschitz import LipschitzEstimate
from lipnets.reports import tables
from lipnets.runs import flips

PACKAGES = (
    "",
    ".attacks",
    ".certification",
    ".classifier",
    ".config",
    ".constructions",
    ".data",
    ".data.graphs",
    ".estimators",
    ".graphs",
    ".layers",
    ".models",
    ".ops",
    ".testing",
    ".training",
)
WITH_METHODS = (
    "CertifiedClassifier",
    "CertifiedRegressor",
    "Classifier",
    "GraphClassifier",
    "GraphModel",
    "VoteModel",
)
# Read, and not built.
RETURNED = (
    "Attacks",
    "Certificates",
    "Dataset",
    "GraphClassifier",
    "GraphModel",
    "RowCertificates",
    "VoteModel",
)


def arguments(name, thing):
    yield name
    with contextlib.suppress(ValueError):
        for position, (key, parameter) in enumerate(inspect.signature(thing).parameters.items()):
            is_flaxs = key in ("parent", "name") and inspect.isclass(thing)
            if not is_flaxs and parameter.kind is not parameter.VAR_KEYWORD:
                yield (
                    f"{name}({key})"
                    if parameter.kind is parameter.KEYWORD_ONLY
                    else f"{name}({position}: {key})"
                )


def attributes(kind):
    properties = (name for name, value in vars(kind).items() if isinstance(value, property))
    names = {*(field.name for field in dataclasses.fields(kind)), *properties} - {"network"}
    return (f"{kind.__name__}.{name}" for name in names)


def offered():
    yield from attributes(LipschitzEstimate)
    for package in (importlib.import_module(f"lipnets{name}") for name in PACKAGES):
        for name in package.__all__:
            thing = getattr(package, name)
            if package.__name__ == "lipnets" and name in WITH_METHODS:
                yield f"lipnets.{name}"
                continue
            full = f"{package.__name__}.{name}"
            yield from (full, *attributes(thing)) if name in RETURNED else arguments(full, thing)
            for method, function in inspect.getmembers(thing) if name in WITH_METHODS else ():
                is_ours = inspect.isfunction(function) and function.__module__.startswith("lipnets.")
                if is_ours and not method.startswith("_"):
                    yield from arguments(f"{name}.{method}", function)
    yield from (f"config {field} = {value!r}" for field, value in config.flatten(config.DEFAULTS).items())
    yield from (f"examples.csv {','.join(columns)}" for columns in (tables.EXAMPLE_COLUMNS, flips.COLUMNS))
    yield from (f"preset {name}" for name in config.bundled())
    for command in cli.COMMANDS:
        with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
            cli.main([command, "--help"])
        yield from (
            f"lipnets {command} {flag}" for flag in re.findall(r"^  (--[\w-]+)", text.getvalue(), re.M)
        )


def test_the_public_names_are_the_pinned_ones():
    pinned, now = set((Path(__file__).parent / "public.txt").read_text().splitlines()), set(offered())
    assert sorted(pinned - now) == [], "these were promised"
    assert sorted(now - pinned) == [], "add these to public.txt"
