"""Write the adapters' declarations into docs/engines.md: python -m tests.backends.support_table"""

import re

from backends.llama_cpp.backend import LlamaCppBackend
from backends.lmdeploy.api_server import LMDeployServerBackend
from backends.lmdeploy.pipeline import LMDeployWorkerBackend
from backends.ms_swift.backend import MsSwiftBackend
from backends.ollama.backend import OllamaBackend
from backends.openai.backend import OpenAIBackend
from backends.sglang.backend import SglangBackend
from backends.transformers.backend import TransformersBackend
from backends.transformers_serve.backend import TransformersServeBackend
from backends.vllm.backend import VllmBackend
from backends.vllm.launched import LaunchedVllmBackend
from tests.support.paths import ROOT
from vlmdiff.schema.trace import EVIDENCE

DOCS = ROOT / "docs" / "engines.md"
ONLY_ATTACHED = {
    "llama.cpp": LlamaCppBackend,
    "ms-swift": MsSwiftBackend,
    "SGLang": SglangBackend,
    "Ollama": OllamaBackend,
    "transformers serve": TransformersServeBackend,
    "any other server": OpenAIBackend,
}
ADAPTERS = {
    "transformers": TransformersBackend,
    "vLLM, launched": LaunchedVllmBackend,
    "vLLM, attached": VllmBackend,
    "LMDeploy, launched": LMDeployWorkerBackend,
    "LMDeploy api_server": LMDeployServerBackend,
    **ONLY_ATTACHED,
}


def table(columns, rows):
    """Each row is a name and, for each column, a word and a note. Notes are numbered below."""
    notes = {}

    def cell(word, note):
        return f"{word} ({notes.setdefault(note, len(notes) + 1)})" if note else word

    lines = [["", *columns], ["---"] * (len(columns) + 1)]
    lines += [[name, *(cell(*entry) for entry in entries)] for name, entries in rows]
    numbered = [f"{number}. {note}" for note, number in notes.items()]
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), "", *numbered])


def _shown(able, piece):
    condition = able.evidence.get(piece)
    return "no" if condition is None else "yes", condition and f"Only {condition}."


def _support(able, name):
    support = able.settings.get(name)
    return (support.how, support.note) if support else ("unsupported", "")


def _settings(titles):
    names, declared = (
        TransformersBackend.capabilities.settings,
        [ADAPTERS[one].capabilities for one in titles],
    )
    return table(titles, [(f"`{name}`", [_support(able, name) for able in declared]) for name in names])


def tables():
    shown = [
        (title, [_shown(one.capabilities, piece) for piece in EVIDENCE]) for title, one in ADAPTERS.items()
    ]
    return {
        "evidence": table(EVIDENCE.values(), shown),
        "settings": _settings([title for title in ADAPTERS if title not in ONLY_ATTACHED]),
        "server settings": _settings(ONLY_ATTACHED),
    }


def with_current_tables(text):
    for name, content in tables().items():
        before, _, after = re.split(rf"(<!-- generated: {name} -->.*?<!-- end -->)", text, flags=re.S)
        text = f"{before}<!-- generated: {name} -->\n{content}\n<!-- end -->{after}"
    return text


if __name__ == "__main__":
    DOCS.write_text(with_current_tables(DOCS.read_text("utf-8")), "utf-8")
