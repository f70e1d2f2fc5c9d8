"""Every public function, class and method describes each of its arguments, and has an example that runs."""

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
METHODS = {path: member for path, (member, _) in MEMBERS.items() if callable(member)}
DOCSTRINGS = {path: thing.__doc__ for path, thing in EXPORTED.items()} | {
    path: member.__doc__ for path, (member, _) in MEMBERS.items()
}


def described(docstring, *headings):
    """The names that start the entries of Google-style sections. One entry may cover several."""
    names = set()
    for heading in headings:
        section = re.search(rf"^{heading}:\n((?: {{2,}}.*\n?|\n)+)", inspect.cleandoc(docstring or ""), re.M)
        for entry in re.findall(
            r"^ {2,4}([*\w, ]+?)(?: \(.*?\))?:\s+\S", section[1] if section else "", re.M
        ):
            names.update(re.findall(r"\w+", entry) if re.fullmatch(r"\**\w+(, \**\w+)*", entry) else ())
    return names


def examples(docstring):
    found = doctest.DocTestParser().get_examples(docstring or "")
    return "".join(example.source for example in found if not example.options.get(doctest.SKIP))


def faults(name, thing, owner=None):
    """A class may leave fields to a public base, and a method its example to its class."""
    bases = [base for base in getattr(thing, "__mro__", ()) if base in CLASSES]
    known = set().union(*(described(each.__doc__, "Args", "Attributes") for each in (thing, *bases)))
    try:
        parameters = inspect.signature(thing).parameters
    except ValueError:  # an exception
        parameters = {}
    implied = {"self", "parent", "name"} if hasattr(thing, "apply") else {"self"}  # Flax adds the two
    for argument in sorted(parameters.keys() - known - implied):
        yield f"does not describe {argument} under Args:"
    if parameters and not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        for argument in sorted(described(thing.__doc__, "Args") - parameters.keys()):
            yield f"describes {argument}, which it does not take"
    own, shared = examples(thing.__doc__), examples(owner and owner.__doc__)
    returned = inspect.isclass(thing) and own  # users read it, and never call it
    if not (returned or re.search(rf"\b{name}\b", own) or f".{name}(" in shared):
        yield "has no example that uses it"


def run_examples(docstring, name):
    """Returns the report of the examples that fail."""
    given = {"np": np, "jax": jax, "jnp": jnp, "lipnets": lipnets, "__name__": "__main__"}
    test, report = doctest.DocTestParser().get_doctest(docstring, given, name, None, 0), []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    runner.run(test, out=report.append)
    return "".join(report)


@pytest.mark.parametrize("path", EXPORTED | METHODS)
def test_the_docstring_is_complete(path):
    thing, owner = MEMBERS.get(path) or (EXPORTED[path], None)
    assert list(faults(path.rpartition(".")[2], thing, owner)) == []


@pytest.mark.parametrize("path", [path for path, text in DOCSTRINGS.items() if examples(text)])
def test_the_example_runs(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if report := run_examples(DOCSTRINGS[path], path):
        pytest.fail(report, pytrace=False)


def test_faulty_docstrings_are_caught():
    def double(x, twice):
        """Doubles `twice`.

        Args:
            x: a number, and
                twice: this only continues the line above.
            gone: was removed.

        Example:
            >>> double(1, True)  # doctest: +SKIP
            >>> 1 + 1
            3
        """

    assert list(faults("double", double)) == [
        "does not describe twice under Args:",
        "describes gone, which it does not take",
        "has no example that uses it",
    ]
    assert "Got:\n    2" in run_examples(double.__doc__, "double")
    assert {"lipnets.fit", "lipnets.Classifier.certify", "lipnets.graphs.Graph.describe"} <= DOCSTRINGS.keys()
