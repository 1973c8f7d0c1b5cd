"""An adapter given as the model, in LMDeploy's terms: its base, with the adapter among the options."""

from ...workers.adapters import adapter_of
from ...workers.server import Json, Refused


def on_its_base(settings: Json) -> Json:
    adapter = adapter_of(settings["model"], settings["revision"])
    if adapter is None:
        return settings
    options = settings["options"]
    if options.get("backend") == "turbomind":
        raise Refused('TurboMind takes no adapter: set options.backend = "pytorch", or merge the adapter.')
    adapters = (options.get("adapters") or {}) | {adapter.name: adapter.folder()}
    return settings | {
        "model": adapter.base[0],
        "revision": adapter.base[1],
        "served_name": settings["served_name"] or adapter.name,
        "options": options | {"adapters": adapters},
    }
