"""The examples in the docstrings of public functions, classes and methods run."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lipnets

PACKAGE = Path(lipnets.__file__).parent


def exported():
    """What each `__all__` offers, under the shortest of its paths."""
    found = {}
    for path in sorted(PACKAGE.rglob("*.py"), key=lambda path: (len(path.parts), path.name != "__init__.py")):
        if re.search(r"^__all__\b", path.read_text("utf-8"), re.MULTILINE):
            parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
            module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
            for name in module.__all__:
                if callable(thing := getattr(module, name)) and not module.__name__.endswith("data.graphs"):
                    found.setdefault(id(thing), (f"{module.__name__}.{name}", thing))
    return dict(sorted(found.values(), key=lambda item: item[0]))


def members(kind):
    """Methods and properties, with the class that introduces each. An override is documented there."""
    for name in dir(kind):
        owner = next((base for base in reversed(kind.__mro__) if name in vars(base)), object)
        is_code = inspect.isroutine(member := getattr(owner, name, None)) or isinstance(member, property)
        is_code &= not re.fullmatch(r"set_\w+_request", name)  # scikit-learn writes these
        if is_code and not name.startswith("_") and owner.__module__.startswith("lipnets."):
            yield name, owner


EXPORTED = exported()
CLASSES = {thing: path for path, thing in EXPORTED.items() if inspect.isclass(thing)}
# What a Flax module inherits from a private base is a hook for its subclasses, unless it has an example.
MEMBERS = {
    f"{CLASSES.get(owner) or f'{owner.__module__}.{owner.__name__}'}.{name}": (getattr(owner, name), owner)
    for kind in CLASSES
    for name, owner in members(kind)
    if owner in CLASSES or not hasattr(owner, "apply") or ">>>" in (getattr(owner, name).__doc__ or "")
}
DOCSTRINGS = {path: thing.__doc__ for path, thing in EXPORTED.items()} | {
    path: member.__doc__ for path, (member, _) in MEMBERS.items()
}


def examples(docstring):
    found = doctest.DocTestParser().get_examples(docstring or "")
    return "".join(example.source for example in found if not example.options.get(doctest.SKIP))


def run_examples(docstring, name):
    """Returns the report of the examples that fail."""
    given = {"np": np, "jax": jax, "jnp": jnp, "lipnets": lipnets, "__name__": "__main__"}
    test, report = doctest.DocTestParser().get_doctest(docstring, given, name, None, 0), []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    runner.run(test, out=report.append)
    return "".join(report)


@pytest.mark.parametrize("path", [path for path, text in DOCSTRINGS.items() if examples(text)])
def test_the_example_runs(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if report := run_examples(DOCSTRINGS[path], path):
        pytest.fail(report, pytrace=False)


def test_a_wrong_example_is_caught():
    assert "Got:\n    2" in run_examples(">>> 1 + 1\n3", "sum")
    assert {"lipnets.fit", "lipnets.Classifier.save"} <= DOCSTRINGS.keys()
