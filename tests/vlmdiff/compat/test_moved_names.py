"""What e974384 offered still works.

released_api.json was read from that commit. For each function and class it has the parameters of the call,
under "()", and of each method. Other attributes are null. `@` marks keyword-only, and `=` a default.
"""

import importlib
import inspect
import json
import pickle
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.paths import ROOT

RELEASED = json.loads(Path(__file__).with_name("released_api.json").read_text())
RELEASED["vlmdiff.fleet.Member"]["()"] = "name config backend gate"  # recent_images was never read
del RELEASED["vlmdiff.fleet.Member"]["recent_images"]
ARGUMENTS = tomllib.loads((ROOT / "vlmdiff/compat/moved_names.toml").read_text())["arguments"]

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def released(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def assert_takes(function, parameters):
    """It takes the old parameters by position and by keyword, and needs no others."""
    where = f"{function.__module__}:{function.__qualname__}"
    keys = (where, f"{where}.__init__", f"{where}.__new__")
    renames = next((ARGUMENTS[key] for key in keys if key in ARGUMENTS), {})
    old = [word for word in parameters.split() if word[0] != "*"]
    today = {word: renames.get(word.strip("@="), word.strip("@=")) for word in old}
    signature = inspect.signature(function)
    positional = [today[word] for word in old if word[0] != "@"]
    assert list(signature.parameters)[: len(positional)] == positional, where
    signature.bind(**dict.fromkeys(today.values()))
    signature.bind(**{name: None for word, name in today.items() if word[-1] != "="})


def has_attribute(cls, name):
    own = [
        base
        for base in cls.__mro__
        if base.__module__.partition(".")[0] in ("vlmdiff", "backends", "storage", "cli")
    ]
    return any(
        name in vars(base)
        or name in inspect.get_annotations(base)
        or re.search(rf"self\.{name}\b", inspect.getsource(base))
        for base in own
    )


@pytest.mark.parametrize("path", RELEASED)
def test_a_released_name_keeps_its_parameters_and_attributes(path):
    found = released(path)
    for name, parameters in RELEASED[path].items():
        assert name == "()" or has_attribute(found, name), name
        if parameters is not None:
            assert_takes(found if name == "()" else getattr(found, name), parameters)


@pytest.mark.parametrize("path", RELEASED)
def test_a_name_warns_if_and_only_if_it_has_moved(path, recwarn):
    found = released(path)
    moved = f"{found.__module__}.{found.__name__}" != path
    assert moved == any(path in str(w.message) and w.category is DeprecationWarning for w in recwarn)


def test_old_keywords_and_attributes_reach_the_new_ones():
    from vlmdiff.alignment import Change, changes
    from vlmdiff.decoding import Decoding
    from vlmdiff.gate import Priority

    with pytest.warns(DeprecationWarning, match="The argument (ours|theirs) of changes"):
        (change,) = changes(ours="abc", theirs="axc")
    assert change == Change(ours=slice(1, 2), theirs=slice(1, 2))
    with pytest.warns(DeprecationWarning, match="Use replace"):
        assert Decoding().but(seed=3).seed == 3
    assert (change.ours, Priority.PERSON) == (slice(1, 2), 0)


def test_a_copy_takes_a_field_under_its_old_name():
    from vlmdiff.batches.marks import Mark

    from vlmdiff.batches.store import CaseRow, Ended, Tally

    for model, old in ((Mark, "blames"), (Tally, "blames"), (CaseRow, "marks"), (Ended, "marks")):
        assert getattr(model.model_construct().but(**{old: ("changed",)}), old) == ("changed",)


def test_a_batch_value_is_dumped_and_read_under_its_released_keys():
    from vlmdiff.batches.store import CaseRow, Tally

    tally = dict.fromkeys(("backend", "group", "kind", "run_id"), "x")
    tally |= {"outcome": "mismatch", "diagnosed": False, "blames": (), "count": 1}
    assert Tally.model_validate(tally).model_dump() == tally
    assert CaseRow.model_validate({"case": 1, "label": "a", "marks": []}).model_dump()["marks"] == ()


async def test_a_released_program_runs_a_comparison(store):
    from vlmdiff.gate import Priority
    from vlmdiff.parting import parting
    from vlmdiff.runner import Runner

    from tests.support.fakes import FakeBackend, fake_pool
    from tests.support.requests import ask

    async with Runner(fleet=fake_pool({"a": FakeBackend(), "b": FakeBackend()}), store=store) as runner:
        async with runner.fleet.member("a").gate.turn(Priority.PERSON):
            assert list(runner.fleet.members) == ["a", "b"]
        run = await runner.finished((await runner.start(*ask("Hello"))).id)
    assert parting(run) == "Both answers are the same."


def test_a_pickle_that_names_an_old_module_loads():
    from vlmdiff.diff.boxes import Box

    assert pickle.loads(b"cvlmdiff.boxes\nBox\n.") is Box


@pytest.mark.parametrize(
    "statement",
    ["from backends.gpus import Card", "from storage.run_store import *; RunStore", "import cli.one_run"],
)
def test_an_old_import_works_first_thing_and_warns_at_the_callers_line(statement):
    ran = subprocess.run([sys.executable, "-c", statement], capture_output=True, text=True, cwd=ROOT)
    assert ran.returncode == 0, ran.stderr
    assert "<string>:1: DeprecationWarning" in ran.stderr


def test_a_name_that_never_existed_is_still_an_error():
    with pytest.raises(ImportError):
        from vlmdiff.fleet import Armada  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("vlmdiff.armada")
