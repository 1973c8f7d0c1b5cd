"""How to turn off each feature of llama.cpp that a fault can depend on."""

from vlmdiff.schema.findings import When
from vlmdiff.schema.remedies import Remedy
from vlmdiff.sentences import say

_FLAGS = Remedy(program="llama-server")
SWITCHES: dict[When, str | Remedy] = {
    "load": _FLAGS.replace(add=("--parallel 1",)),
    "intermittent": _FLAGS.replace(add=("--parallel 1",)),
    "long_prompt": say(
        "Start llama-server with --batch-size and --ubatch-size as large as the longest prompt."
    ),
    "decode": _FLAGS.replace(remove=("--model-draft", "--spec-type", "--cache-type-k", "--cache-type-v")),
}
FLAGS = (
    _FLAGS.replace(add=("--flash-attn off",)),
    _FLAGS.replace(add=("--no-cache-prompt",)),
    _FLAGS.replace(add=("--parallel 1",)),
    _FLAGS.replace(add=("--no-mmproj-offload",)),
    _FLAGS.replace(remove=("--cache-type-k", "--cache-type-v")),
    _FLAGS.replace(remove=("--model-draft", "--spec-type")),
)
