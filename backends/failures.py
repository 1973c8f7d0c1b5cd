"""An engine's failure in one plain sentence.

The patterns apply to every engine, because a script or an OpenAI-compatible server can wrap any of them.
"""

import re

from vlmdiff.errors import EngineError
from vlmdiff.sentences import joined, say

NO_GPU = say(
    "This engine needs an NVIDIA GPU and none was found: run it on a machine that has one, or attach to a "
    "server there with url."
)
_NO_MEMORY = say(
    "The engine ran out of memory: use a smaller model, context or image, or give it more of a GPU with "
    "gpus and memory_share."
)
_NO_HUB = say(
    "The model is not downloaded and Hugging Face cannot be reached: check the network, or use a copy."
)
_NO_DISK = say("The disk is full: free some space, or move HF_HOME and VLMDIFF_CACHE.")
_MAY_PASS = (_NO_MEMORY, _NO_HUB, _NO_DISK, NO_GPU)
"""Every other known cause lasts until somebody changes the config or the machine."""
_KNOWN = (
    (
        r"out of memory|OutOfMemoryError|can't allocate memory|No available memory for the cache blocks"
        r"|Free memory on device .* is less than|larger than the available KV cache memory"
        r"|No enough gpu memory|does not fit in its memory_share"
        r"|exceeds available Mamba cache|Cannot auto-fit max_model_len",
        _NO_MEMORY,
    ),
    (
        r"GatedRepoError|gated repo",
        say(
            "The model is gated: accept its terms on its Hugging Face page, set HF_TOKEN and restart vlmdiff."
        ),
    ),
    (
        r"trust_remote_code=True|pass .{0,3}--trust-remote-code",
        say(
            "The model runs code from its own repository: if you trust it, pass --trust-remote-code or set "
            "trust_remote_code = true."
        ),
    ),
    (
        r"was supported in vLLM until v(\d+(?:\.\d+)+)",
        say(
            'vLLM dropped this model after {found}: set version = "{found}" on this backend, in place of '
            "any python or command, and vlmdiff installs that release."
        ),
    ),
    (
        r"is not supported in-tree anymore",
        say(
            "vLLM now runs this model through a plugin, which its log names: install both in an environment "
            "of your own, and name that in python."
        ),
    ),
    (
        r"quantiz\w+ (?:model )?requires (?:the )?`?([\w-]+)",
        say(
            "This quantised checkpoint needs the package {found}: install it beside the engine in an "
            "environment of your own, and name that in python."
        ),
    ),
    (
        r"Unknown quantization method|unsupported quant[ _](config|method)",
        say(
            "This engine cannot load the checkpoint's kind of quantisation: give its backend another "
            "checkpoint with model."
        ),
    ),
    (
        r"Could not find nvcc|CUDA_HOME environment variable is not set|nvcc'?: (command )?not found",
        say(
            "The engine compiles kernels as it runs and has no nvcc: install the CUDA toolkit and set "
            "CUDA_HOME."
        ),
    ),
    (
        r"no kernel image is available",
        say(
            "This build of the engine has no kernels for this GPU: name another version, or your own python."
        ),
    ),
    (
        r"Model architectures? .* (are not|is not) supported|does not recognize this architecture"
        r"|Unrecognized configuration class|Can ?not found rewrite for|unsupported vl model"
        r"|is not a vision-language model|Only support v2.5 and v2.6",
        say(
            "This engine does not support the model's architecture: try a newer version of it, or the "
            "model's own code through a script backend."
        ),
    ),
    (
        r"driver on your system is too old|driver version is insufficient",
        say(
            "The NVIDIA driver is too old for this engine: update it (CUDA 13 needs 580), or name an older "
            "version of the engine."
        ),
    ),
    (
        r"Found no NVIDIA driver|No CUDA GPUs are available|not compiled with CUDA|no CUDA-capable device"
        r"|Failed to infer device type|libcuda\.so[.\d]*: cannot open",
        NO_GPU,
    ),
    (
        r"RevisionNotFoundError|is not a valid git identifier",
        say("The model has no such revision: check revision against its Hugging Face page."),
    ),
    (
        r"RepositoryNotFoundError|is not a local folder and is not a valid model identifier",
        say(
            "The model is neither a folder nor a public Hugging Face name: check its spelling, or set "
            "HF_TOKEN if it is private."
        ),
    ),
    (
        r"LocalEntryNotFoundError|couldn't connect to .* to load",
        _NO_HUB,
    ),
    (r"No space left on device", _NO_DISK),
)
_KILLED = 137
# vLLM starts each line with its process's name, and some with a level, a time and a source file.
_PREFIX = re.compile(r"^(\([^)\n]*pid=\d+\) )?((ERROR|CRITICAL) [\d\-: ]+\[[^\]\n]*\] )?", re.M)
_NOISE = re.compile(r"^.{0,60}(\b(INFO|DEBUG|WARNING)\b|Warning: ).*\n?|^ {4,}.*\n?", re.M)
"""Warnings, and the source lines of a traceback, mention failures that did not happen."""
_ERROR = re.compile(r"^(?:[\w.]*(?:Error|Exception):|  Value error,|.*: error:|.*: No module named) .+", re.M)


class LastingError(EngineError):
    """An engine cannot start, and another try would fail in the same way."""


def known_cause(text: str) -> str | None:
    matches = ((re.search(pattern, text, re.I), sentence) for pattern, sentence in _KNOWN)
    return next((said.format(found=found.re.groups and found[1]) for found, said in matches if found), None)


def explain_exit(code: int | None, log: str) -> str:
    return str(exit_error(code, log))


def exit_error(code: int | None, log: str) -> EngineError:
    if code == _KILLED:
        return EngineError(
            say("The engine's process was killed, most often a sign that the machine ran out of memory.")
        )
    log = _NOISE.sub("", _PREFIX.sub("", re.sub(r"\x1b\[[\d;]*m", "", log)))
    refusals = re.findall(r"^Cannot (?:run|start:) .+", log, re.M)  # from guard.py or workers/server.py
    if cause := known_cause(refusals[-1] if refusals else log):
        return EngineError(cause) if cause in _MAY_PASS else LastingError(cause)
    if refusals:
        return EngineError(refusals[-1].removeprefix("Cannot start: ")[:500])
    errors = [line for line in _ERROR.findall(log) if "See root cause above" not in line]
    last = errors[-1].strip()[:300] if errors else say("Its log is on the Backends page.")
    return EngineError(joined([say("The engine stopped with exit code {code}.", code=code), last]))


def explain_install(title: str, log: str) -> str:
    words = " ".join(log.split())
    if "No space left on device" in words:
        why = say("the disk is full; free some space, or move VLMDIFF_CACHE and UV_CACHE_DIR")
    elif re.search(r"Failed to (fetch|download)|Request failed|network was disabled", words):
        why = say("the package index cannot be reached; check the network, or name an existing python")
    elif "no version of" in words:
        why = say("there is no such release; check version")
    elif "No solution found" in words:
        why = say("it has no build for this machine and Python; name an existing python")
    else:
        why = say("the reason is in its log, on the Backends page")
    return say("Could not install {title}: {why}.", title=title, why=why)
