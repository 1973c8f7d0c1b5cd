"""Write the adapters' declarations into docs/engines.md: python -m tests.backends.support_table"""

import re

from backends.lmdeploy.api_server import LMDeployServerBackend
from backends.lmdeploy.pipeline import LMDeployWorkerBackend
from backends.openai.backend import OpenAIBackend
from backends.transformers.backend import TransformersBackend
from backends.vllm.backend import VllmBackend
from backends.vllm.launched import LaunchedVllmBackend
from tests.support.paths import ROOT
from vlmdiff.schema.trace import EVIDENCE

DOCS = ROOT / "docs" / "engines.md"
ADAPTERS = {
    "transformers": TransformersBackend,
    "vLLM, launched": LaunchedVllmBackend,
    "vLLM, attached": VllmBackend,
    "LMDeploy, launched": LMDeployWorkerBackend,
    "LMDeploy api_server": LMDeployServerBackend,
    "openai": OpenAIBackend,
}


def table(rows):
    """Each row is a name and, for each adapter, a word and a note. Notes are numbered below."""
    notes = {}

    def cell(word, note):
        return f"{word} ({notes.setdefault(note, len(notes) + 1)})" if note else word

    lines = [["", *ADAPTERS], ["---"] * (len(ADAPTERS) + 1)]
    lines += [[name, *(cell(*entry) for entry in entries)] for name, entries in rows]
    numbered = [f"{number}. {note}" for note, number in notes.items()]
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), "", *numbered])


def _condition(able, piece):
    return able.evidence.get(piece) and f"Only {able.evidence[piece]}."


def _support(able, name):
    support = able.settings.get(name)
    return (support.how, support.note) if support else ("unsupported", "")


def tables():
    declared = [adapter.capabilities for adapter in ADAPTERS.values()]
    evidence = [
        (title, [("yes" if piece in able.evidence else "no", _condition(able, piece)) for able in declared])
        for piece, title in EVIDENCE.items()
    ]
    settings = [(f"`{name}`", [_support(able, name) for able in declared]) for name in declared[0].settings]
    return {"evidence": table(evidence), "settings": table(settings)}


def with_current_tables(text):
    for name, content in tables().items():
        before, _, after = re.split(rf"(<!-- generated: {name} -->.*?<!-- end -->)", text, flags=re.S)
        text = f"{before}<!-- generated: {name} -->\n{content}\n<!-- end -->{after}"
    return text


if __name__ == "__main__":
    DOCS.write_text(with_current_tables(DOCS.read_text("utf-8")), "utf-8")
