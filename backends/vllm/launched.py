"""vLLM's server, launched with the flags that expose its evidence."""

import re

from backends.chat.models import Served
from backends.launch.environments import interpreter
from backends.launch.process import Launch, Process
from backends.vllm import command as vllm_launch
from backends.vllm.backend import VllmBackend
from vlmdiff.config.backend import BackendConfig
from vlmdiff.inputs.decoding import Support
from vlmdiff.runtime.backend import Vocabularies
from vlmdiff.schema.trace import EVIDENCE, EngineInfo

_OTHER_END_TOKENS = {"tokenizer", "generation_config", "override_generation_config", "hf_overrides"}


class LaunchedVllmBackend(VllmBackend):
    capabilities = VllmBackend.capabilities.replace(
        evidence=dict.fromkeys(EVIDENCE, ""),
        settings=dict.fromkeys(VllmBackend.capabilities.settings, Support()),
        prepare=True,
    )

    def __init__(self, name: str, config: BackendConfig, vocabularies: Vocabularies) -> None:
        super().__init__(name, config, vocabularies)
        self.endpoint = Process(name, config, self.launch)
        self._installed = vllm_launch.Installation()

    async def launch(self, process: Process) -> Launch:
        python = await interpreter("vllm", self.config, process)
        if not self.config.command:
            self._installed = await vllm_launch.inspect(python[0])
        return vllm_launch.launch(self.config, python, self._installed, process)

    def served(self) -> Served:
        """Whoever loads one adapter means to ask it."""
        adapters = [model for model in self.listed if model.parent]
        return adapters[0] if len(adapters) == 1 and not self.config.served_name else super().served()

    async def probe(self) -> str | None:
        await self.get(f"{self.endpoint.url}/health")  # the other routes outlive a dead engine
        return None if self.endpoint.state == "ready" else await super().probe()

    async def describe(self, info: EngineInfo) -> EngineInfo:
        """No route tells the type and device that it settled on, but its log does."""
        *_, line = "", *re.findall(r"LLM engine .* with config: (.*)", self.log())
        stated = dict(
            reversed(re.findall(r"\b(dtype|device_config|quantization)=(?:torch\.)?([\w:-]+)", line))
        )
        extra = (
            {"quantization": stated["quantization"]} if stated.get("quantization", "None") != "None" else {}
        )
        return (await super().describe(info)).replace(
            dtype=stated.get("dtype", info.dtype),
            device=stated.get("device_config", info.device),
            libraries=self._installed.libraries | info.libraries | extra,
        )

    async def end_ids(self) -> tuple[int, ...] | None:
        changed = vllm_launch.given_options(self.config).keys() & _OTHER_END_TOKENS
        facts = None if changed else await self.facts()
        return facts.end_ids if facts else None
