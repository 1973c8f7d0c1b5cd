"""Python runs this in every process of an engine. The one that has the model plants the faults asked for."""

import gc
import os
import runpy
import sys
import threading
import time
from pathlib import Path


def largest_model():
    torch = sys.modules.get("torch")
    gc.unfreeze()  # vLLM hides its model from the collector
    modules = [one for one in gc.get_objects() if torch and issubclass(type(one), torch.nn.Module)]
    models = [one for one in modules if any(isinstance(part, torch.nn.ModuleList) for part in one.modules())]
    return max(models, key=lambda model: len(list(model.modules())), default=None)


def follow(folder):
    asked, hooks, model = folder / "asked", [], None
    while True:
        time.sleep(0.05)
        if model is False or not asked.exists():
            continue
        if not (model := model or largest_model() or False):
            continue
        faults = runpy.run_path(str(Path(__file__).parents[1] / "model_faults.py"))["FAULTS"]
        for hook in hooks:
            hook.remove()
        hooks = [hook for name in asked.read_text().split() for hook in faults[name](model)]
        asked.unlink()


def start():
    threading.Thread(target=follow, args=(Path(os.environ["PLANTING_FOLDER"]),), daemon=True).start()


start()
os.register_at_fork(after_in_child=start)
