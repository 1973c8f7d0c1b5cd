"""How to turn off each feature of LMDeploy that a fault can depend on."""

from vlmdiff.schema.findings import When
from vlmdiff.schema.remedies import Remedy
from vlmdiff.sentences import say

_FLAGS = Remedy(program="LMDeploy")
SWITCHES: dict[When, str | Remedy] = {
    "load": _FLAGS.replace(add=("--max-batch-size 1",)),
    "intermittent": _FLAGS.replace(add=("--max-batch-size 1",)),
    "long_prompt": say("Start the server with --max-prefill-token-num as large as the longest prompt."),
    "decode": _FLAGS.replace(add=("--eager-mode", "--quant-policy 0"), remove=("--speculative-algorithm",)),
}
FLAGS = (
    _FLAGS.replace(add=("--eager-mode",)),
    _FLAGS.replace(remove=("--enable-prefix-caching",)),
    _FLAGS.replace(add=("--max-batch-size 1",)),
    _FLAGS.replace(remove=("--quant-policy",)),
    _FLAGS.replace(remove=("--speculative-algorithm", "--speculative-config")),
)
