"""An import hook that keeps released Python names working. moved_names.toml lists them."""

import functools
import importlib
import sys
import tomllib
import warnings
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from vlmdiff.packages import FOLDER

_TABLE = tomllib.loads(Path(__file__).with_name("moved_names.toml").read_text("utf-8"))
_LISTED = {
    *_TABLE["modules"],
    *(name.rpartition(".")[0] for name in _TABLE["names"]),
    *(name.partition(":")[0] for name in (*_TABLE["attributes"], *_TABLE["arguments"])),
}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


def _warn(old: str, new: str) -> None:
    warnings.warn(f"{old} is deprecated. Use {new}.", DeprecationWarning, stacklevel=3)


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in _LISTED or not path:
            return None
        package = name.partition(".")[0]
        if package != "vlmdiff" and not Path(path[0]).resolve().is_relative_to(FOLDER / package):
            return None  # another distribution's package of the same name
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:  # the module is gone, though its __pycache__ may be left
            return ModuleSpec(name, _Loader(None))
        spec.loader = _Loader(spec.loader)
        return spec


class _Loader(Loader):
    """Runs a module, if it still exists, and then adds its old names."""

    def __init__(self, loader: Loader | None) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        if self._loader:
            self._loader.exec_module(module)
        else:
            _warn(module.__name__, _TABLE["modules"].get(module.__name__, "the new place of each name"))
        vars(module)["__getattr__"] = _moved_names(module.__name__)
        for owner, name, renames in _entries("arguments", module):
            setattr(owner, name, _with_old_keywords(getattr(owner, name), renames))
        for owner, name, renames in _entries("attributes", module):
            for old, new in renames.items():
                setattr(getattr(owner, name), old, _OldAttribute(old, new))


def _entries(section: str, module: ModuleType) -> list[tuple[object, str, dict[str, str]]]:
    paths = {
        key.partition(":")[2]: row
        for key, row in _TABLE[section].items()
        if key.startswith(f"{module.__name__}:")
    }
    return [
        (functools.reduce(getattr, path.split(".")[:-1], module), path.split(".")[-1], row)
        for path, row in paths.items()
    ]


def _moved_names(module: str) -> Callable[[str], Any]:
    def find(name: str) -> Any:
        old, moved = f"{module}.{name}", _TABLE["modules"].get(module)
        if name == "__all__" and moved:
            renamed = [key.rpartition(".")[2] for key in _TABLE["names"] if key.rpartition(".")[0] == module]
            return [*renamed, *(key for key in vars(importlib.import_module(moved)) if key[0] != "_")]
        new = _TABLE["names"].get(old) or (moved and not name.startswith("__") and f"{moved}.{name}")
        if not new:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        found = getattr(importlib.import_module(new.rpartition(".")[0]), new.rpartition(".")[2])
        _warn(old, "the names in docs/api.md" if new.startswith(__name__) else new)
        return found

    return find


def _with_old_keywords(function: Callable[..., Any], renames: dict[str, str]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        for old in keywords.keys() & renames if keywords else ():
            _warn(f"The argument {old} of {function.__qualname__}", renames[old])
            keywords[renames[old]] = keywords.pop(old)
        return function(*arguments, **keywords)

    return call


class _OldAttribute:
    def __init__(self, old: str, new: str) -> None:
        self._old, self._new = old, new

    def __get__(self, instance: object, owner: type) -> Any:
        found = getattr(owner if instance is None else instance, self._new)
        _warn(f"{owner.__name__}.{self._old}", self._new)
        return found

    def __set__(self, instance: object, value: object) -> None:
        _warn(f"{type(instance).__name__}.{self._old}", self._new)
        setattr(instance, self._new, value)
