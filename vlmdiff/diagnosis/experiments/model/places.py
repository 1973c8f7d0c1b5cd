"""From a bisect's measurements to symptoms: which parts of the model are at fault, and the proof of each."""

from statistics import fmean

from vlmdiff.diagnosis import proof, thresholds
from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.differences.model import inputs_agree
from vlmdiff.diagnosis.evidence.image_loading import pixels_differ
from vlmdiff.diagnosis.evidence.loaded import is_adapted, other_weights
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.experiments.model import layers
from vlmdiff.diagnosis.experiments.model.bisect import Bisected
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.runtime.inside import Block, Loaded, Part
from vlmdiff.schema.differences import Difference
from vlmdiff.schema.findings import BlockError, Where
from vlmdiff.sentences import say

_WHERE: dict[Part, Where | None] = {
    "vision": "vision",
    "projector": "projector",
    "features": None,
    "embedding": "language",
    "positions": "positions",
    "language": "language",
}
_WHERE_IN_LAYERS: dict[layers.Pattern, Where | None] = {
    "language": "language",
    "decode": "language",
    "cache": "kv_cache",
    "angles": "positions",
    "attention": None,
}
_WEIGHTS_SHOWN = 3


def _removes(after: Replay, before: Replay) -> bool:
    """Whether little is left. A large fault can leave the engine with more rounding than the floor."""
    little_is_left = after.level != "fault" or after.drift * thresholds.DECISIVE_FALL <= before.drift
    return little_is_left and proof.drift_returns(after, before)


class Places:
    def __init__(self, harness: Harness, bisected: Bisected, loaded: tuple[Loaded, Loaded]) -> None:
        self._harness, self._found, self._loaded = harness, bisected, loaded
        self._measured = bisected.measured
        self._head_differs = bisected.head.level == "fault" and bisected.replay("exact").level != "noise"
        self.experiments: tuple[int, ...] = ()

    @property
    def chart(self) -> tuple[BlockError, ...]:
        head, fields = self._found.head, set(BlockError.model_fields)
        name = next(iter(self._measured.head.modules), "head")
        last = BlockError(
            name=name,
            error=head.drift,
            floor=head.floor or thresholds.LOWEST_FLOOR,
            at_fault=self._head_differs,
        )
        return (*(BlockError(**block.model_dump(include=fields)) for block in self._measured.blocks), last)

    def symptoms(self) -> list[Symptom]:
        """From the part that moves the logprobs most."""
        self._swap()
        faulty = sum(block.at_fault for block in self.chart)
        given = say(
            "Gave each of the reference's {count} blocks the engine's own input to it", count=len(self.chart)
        )
        description = say("{given}: {count} of them are above the floor.", given=given, count=faulty)
        if faulty < 2:
            description = say(
                "{given}: 1 of them is above the floor."
                if faulty == 1
                else "{given}: none of them is above the floor.",
                given=given,
            )
        self.experiments += (self._harness.record("control", description, explains=bool(faulty)),)
        shares = self._parts() + ([self._head()] if self._head_differs else [])
        for _, symptom in shares:
            symptom.blocks, symptom.experiments = self.chart, (*self.experiments, *symptom.experiments)
            symptom.details = (*symptom.details, *self._weights(symptom.modules))
        return [symptom for _, symptom in sorted(shares, key=lambda share: -share[0])]

    def place_overflow(self, symptom: Symptom) -> None:
        """The first block whose output is finite in the reference, and not in the engine, for one input."""
        first = next((block for block in self._measured.blocks if block.overflows), None)
        if first is None:
            return
        engine = self._found.trial.answer.engine
        narrow = symptom.where == "precision" and symptom.status == "proven"
        description = say(
            "Gave each block of the reference the engine's own input: {block} is the first that gives "
            "numbers in float32, and none in {engine}.",
            block=first.name,
            engine=say("the engine in {dtype}", dtype=engine.dtype)
            if engine and engine.dtype
            else say("the engine"),
        )
        proof.by_outcome(symptom, self._harness.record("control", description, explains=True), True)
        symptom.difference = difference(
            "block", "overflow" if narrow else "not_numbers", None, None, list(first.modules)
        )
        symptom.where, symptom.modules = "precision" if narrow else _WHERE[first.part], first.modules
        symptom.blocks = self.chart[:-1]

    def _swap(self) -> None:
        if "swapped" in self._found.scored:
            before, after = self._found.replay(None), self._found.replay("swapped")
            goes = _removes(after, before)
            outcome = say("the drift stays" if after.drift * 2 > before.drift else "most of the drift goes")
            outcome = say("the cause is before the language model") if goes else outcome
            description = say("Gave the reference the engine's image features: {outcome}.", outcome=outcome)
            self.experiments += (self._harness.record("imitate", description, before, after, explains=goes),)

    def _parts(self) -> list[tuple[float, Symptom]]:
        found, blocks = self._found, self._measured.blocks
        parts: list[Part] = list(dict.fromkeys(block.part for block in blocks if block.at_fault))
        parts += ["positions"] if self._measured.other_positions else []
        if not parts:
            return []
        before, after = (found.replay(name, self._head_differs) for name in (None, "imitated"))
        whole = _removes(after, before)
        added = say("Added to the reference the errors of those blocks alone.")
        if parts == ["positions"]:
            added = say("Gave the reference the engine's position IDs.")
        elif "positions" in parts:
            added = say(
                "Added to the reference the errors of those blocks alone, and the engine's position IDs."
            )
        index = self._harness.record("imitate", added, before, after, explains=whole)
        self.experiments += (index,)
        shares = []
        for part in parts if before.level != "noise" else ():
            without = found.replay(f"without {part}", self._head_differs) if len(parts) > 1 else before
            if self._may_be_an_input(part) or (whole and without.level == "noise"):
                continue
            symptom = self._symptom(
                part, [block for block in blocks if block.at_fault and block.part == part]
            )
            returns = whole and _removes(after, without) and proof.by_drift(symptom, after, without)
            if len(parts) > 1:
                description = say(
                    "Imitated the rest of that, and then {block}: the drift falls."
                    if returns
                    else "Imitated the rest of that, and then {block}: that settles nothing.",
                    block=symptom.modules[0] if symptom.modules else part,
                )
                symptom.experiments = (
                    self._harness.record("imitate", description, without, after, explains=returns),
                )
            shares.append((without.drift, symptom))
        return shares

    def _may_be_an_input(self, part: Part) -> bool:
        """What goes into the first block also differs when pixels or IDs that were not shown do."""
        case, blocks = self._harness.case, self._measured.blocks
        if inputs_agree(case) or part == "language":
            return False
        hidden = not self._found.trial.answer.seen("prompt_token_ids")
        if hidden and any(block.at_fault for block in blocks if block.part == "embedding"):
            return True
        if part in ("embedding", "positions", "projector"):
            return False
        first = next(block for block in blocks if block.part == part)
        return first.at_fault and case.once(pixels_differ) is None

    def _symptom(self, part: Part, blocks: list[Block]) -> Symptom:
        blocks = sorted(blocks, key=lambda block: -block.floors)
        modules = tuple(dict.fromkeys(name for block in blocks for name in block.modules))
        name, where = self._kind(part, blocks, modules)
        figure = (
            self._measured.vision_depths
            if name == "depth"
            else round(blocks[0].floors, 1)
            if blocks
            else None
        )
        found = difference("block", name, None, figure, list(modules))
        return Symptom(found, where=where, modules=() if name == "angles" else modules)

    def _kind(self, part: Part, blocks: list[Block], modules: tuple[str, ...]) -> tuple[str, Where | None]:
        own, theirs = self._loaded
        if modules and all(is_adapted(theirs, name) and not is_adapted(own, name) for name in modules):
            return "adapter", "adapter"
        if part == "features" and self._measured.vision_depths:
            return "depth", "vision"
        if part == "projector" and not modules:
            return "placement", "projector"
        if theirs.facts.get("adapter") != own.facts.get("adapter") and part in (
            "language",
            "vision",
            "projector",
        ):
            return part, None  # it may be the adapter
        if part != "language" or not any(block.layer for block in blocks):
            return part, _WHERE[part]
        most = len(blocks) * 2 > sum(block.layer is not None for block in self._measured.blocks)
        if most and theirs.facts.get("quantisation") not in (None, own.facts.get("quantisation")):
            return "quantised", "precision"
        weights = any(one.candidate for one in self._weights(modules, len(modules)))
        name = layers.pattern(self._measured.blocks, self._has_other_angles, weights)
        return name, _WHERE_IN_LAYERS[name]

    @property
    def _has_other_angles(self) -> bool:
        return self._measured.other_angles > thresholds.OTHER_ANGLES[self._found.precision]

    def _head(self) -> tuple[float, Symptom]:
        """A penalty or a bias that comes before the logprobs looks the same, unless the logits were seen."""
        head, measured = self._found.head, self._measured
        gaps = [
            abs(given[token] - value)
            for given, top in zip(self._found.given, measured.logits, strict=True)
            for token, value in top
            if token in given
        ]
        as_reported = bool(gaps) and fmean(gaps) <= head.drift / 4 and all(measured.logits)
        names = tuple(dict.fromkeys((*measured.head.modules, measured.head.name)))
        changed = sum(bool(one.candidate) for one in self._weights(names))
        # Changes to the weights of two modules may cancel out, as when a norm is folded into the head.
        seen = as_reported or changed == 1 or (measured.head.before_logits and not changed)
        modules = measured.head.modules if seen else ()
        found = difference("block", "head" if seen else "logits", None, round(head.floors, 1), list(modules))
        symptom = Symptom(found, status="suspected", where="head", modules=modules)
        description = say("Gave the reference's head the output of the engine's last layer: the drift stays.")
        proof.by_outcome(
            symptom, self._harness.record("imitate", description, None, head, explains=True), seen
        )
        return head.drift, symptom

    def _weights(self, modules: tuple[str, ...], most: int = _WEIGHTS_SHOWN) -> list[Difference]:
        return [one for module in modules[:most] if (one := other_weights(*self._loaded, module))]
