"""Planting the faults of model_faults.py inside an engine that runs in processes of its own."""

from contextlib import contextmanager
from pathlib import Path

from tests.support.server import wait_until


class Planter:
    def __init__(self, folder):
        self._folder = folder
        self.env = {"PYTHONPATH": str(Path(__file__).with_name("planting")), "PLANTING_FOLDER": str(folder)}
        """For the engine's config."""

    @contextmanager
    def planted(self, *names):
        self._ask(names)
        try:
            yield
        finally:
            self._ask(())

    def _ask(self, names):
        draft = self._folder / "draft"
        draft.write_text(" ".join(names))
        asked = draft.rename(self._folder / "asked")
        wait_until(lambda: not asked.exists(), 60, "the fault to be planted")
