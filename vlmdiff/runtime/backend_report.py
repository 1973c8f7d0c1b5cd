"""Each backend's state and what it supports, for the Backends page and `doctor`."""

from vlmdiff.inputs.decoding import EXTRAS, SETTINGS, Support
from vlmdiff.runtime.backend import BackendStatus
from vlmdiff.runtime.pool import BackendPool, ConfiguredBackend
from vlmdiff.schema.trace import EVIDENCE
from vlmdiff.sentences import say
from vlmdiff.values import Said, Value

_NO_SUPPORT = Support(how="unsupported")
WORDS = {
    "applied": "applied",
    "emulated": "emulated",
    "different": say("different meaning"),
    "unsupported": say("not supported"),
}


class BackendReport(Value):
    name: str
    status: BackendStatus
    url: str | None
    """None when vlmdiff launches it."""
    place: Said
    is_reference: bool
    can_score: bool
    shares_with: tuple[str, ...]
    overrides: tuple[str, ...]
    evidence: dict[Said, Said | None]
    """When each piece of evidence is given: "" for always, a condition, or None for never."""
    settings: dict[str, Support]

    @property
    def facts(self) -> list[tuple[str, str]]:
        info = self.status.info
        dtype = info.dtype or say("an unknown dtype")
        facts = {
            "Engine": " ".join(filter(None, (info.engine, info.version))),
            "Model": " @ ".join(filter(None, (info.model, info.revision))),
            "Runs": self.place,
            "Computes in": say("{dtype} on {device}", dtype=dtype, device=info.device)
            if info.device
            else dtype,
            "Libraries": ", ".join(f"{name} {version}" for name, version in info.libraries.items()),
            "Same process as": ", ".join(self.shares_with),
            "Overrides": ", ".join(self.overrides),
            "Replays answers": say("yes, so it can be the reference") if self.can_score else "no",
        }
        return [(label, value) for label, value in facts.items() if value]


def report_on(pool: BackendPool) -> list[BackendReport]:
    reference = pool.reference_among(pool.columns())
    return [_report(configured, pool, reference) for configured in pool.backends.values()]


def _report(configured: ConfiguredBackend, pool: BackendPool, reference: str) -> BackendReport:
    able, others = configured.backend.capabilities, (m for m in pool.backends.values() if m is not configured)
    names = (
        *SETTINGS,
        "chat_template",
        "processor",
        "ignore_eos",
        *(name for name in EXTRAS if name != "mm_processor_kwargs"),
    )
    return BackendReport(
        name=configured.name,
        status=configured.backend.status(),
        url=configured.config.url,
        place=_place(configured),
        is_reference=configured.name == reference,
        can_score=able.score,
        shares_with=tuple(other.name for other in others if other.backend is configured.backend),
        overrides=tuple(configured.config.overrides.in_use()),
        evidence={words: able.evidence.get(piece) for piece, words in EVIDENCE.items()},
        settings={name: able.settings.get(name, _NO_SUPPORT) for name in names},
    )


def _place(configured: ConfiguredBackend) -> str:
    config = configured.config
    if config.url:
        return say("attached at {url}", url=config.url)
    if not config.gpus:
        return say("launched by vlmdiff")
    return say(
        "launched by vlmdiff on GPU {gpus}, with {share:.0%} of its memory"
        if config.memory_share
        else "launched by vlmdiff on GPU {gpus}",
        gpus=", ".join(map(str, config.gpus)),
        share=config.memory_share,
    )
