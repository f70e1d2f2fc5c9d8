"""An import hook that holds every call in the tests to its jaxtyping annotations: shapes and dtypes.

jaxtyping's own hook checks before the call, and so would hide the errors that users get for bad input. It
also slows down every function, and not only those that state a shape.
"""

import ast
import functools
import importlib.machinery
import inspect
import sys
import types
import typing

import jaxtyping
from beartype import beartype

CHECKED = set()  # the names of the functions that state a shape


def for_any_array(hint):
    """The hint with NumPy's and JAX's arrays alike, as JAX takes them; or None if it states no shape."""
    if inspect.isclass(hint) and issubclass(hint, jaxtyping.AbstractArray):
        return hint.dtype[typing.Any, hint.dim_str]
    origin = typing.Union if isinstance(hint, types.UnionType) else typing.get_origin(hint)
    parts = {part: for_any_array(part) for part in typing.get_args(hint) if not isinstance(part, list)}
    if origin in (typing.Union, tuple, list, dict) and any(parts.values()):
        return origin[tuple(parts[part] or part for part in typing.get_args(hint))]
    return None


def checked(function):
    """Checks the arguments and the result of each call that returns."""
    annotations = function.__annotations__.items()
    hints = {name: hint for name, given in annotations if (hint := for_any_array(given))}
    if not hints:
        return function
    CHECKED.add(f"{function.__module__}.{function.__qualname__}")
    signature, returned = inspect.signature(function), hints.pop("return", typing.Any)

    @functools.cache
    def check():
        stand_in = functools.wraps(function)(lambda **_: None)
        stand_in.__signature__ = inspect.Signature(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=hint)
            for name, hint in (
                dict.fromkeys(signature.parameters, typing.Any) | hints | {"result_": returned}
            ).items()
        )
        return jaxtyping.jaxtyped(stand_in, typechecker=beartype)

    @functools.wraps(function)
    def call(*args, **kwargs):
        result, bound = function(*args, **kwargs), signature.bind(*args, **kwargs)
        bound.apply_defaults()
        check()(**bound.arguments, result_=result)
        return result

    return call


class Loader(importlib.machinery.SourceFileLoader):
    """Makes `checked` the innermost decorator of each function and method."""

    def get_code(self, name):
        tree = ast.parse(self.get_data(self.path), self.path)
        for node in (
            each for top in tree.body for each in (top.body if isinstance(top, ast.ClassDef) else [top])
        ):
            if isinstance(node, ast.FunctionDef):
                node.decorator_list.append(ast.copy_location(ast.Name("__checked__", ast.Load()), node))
        return compile(tree, self.path, "exec", dont_inherit=True)

    def exec_module(self, module):
        module.__checked__ = checked
        super().exec_module(module)


class Finder:
    def __init__(self, package):
        self.package = package

    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] != self.package:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and (spec.origin or "").endswith(".py"):
            spec.loader = Loader(name, spec.origin)
        return spec
