"""How to turn off each feature of Ollama that a fault can depend on."""

from vlmdiff.schema.findings import When
from vlmdiff.schema.remedies import Remedy
from vlmdiff.sentences import say

_FLAGS = Remedy(program="Ollama")
SWITCHES: dict[When, str | Remedy] = {
    "load": _FLAGS.replace(add=("OLLAMA_NUM_PARALLEL=1",)),
    "intermittent": _FLAGS.replace(add=("OLLAMA_NUM_PARALLEL=1",)),
    "long_prompt": say("Set PARAMETER num_batch in the Modelfile to the length of the longest prompt."),
    "decode": _FLAGS.replace(add=("OLLAMA_FLASH_ATTENTION=0", "OLLAMA_KV_CACHE_TYPE=f16")),
}
FLAGS = (
    _FLAGS.replace(add=("OLLAMA_FLASH_ATTENTION=0",)),
    _FLAGS.replace(add=("OLLAMA_NUM_PARALLEL=1",)),
    _FLAGS.replace(add=("OLLAMA_KV_CACHE_TYPE=f16",)),
)
