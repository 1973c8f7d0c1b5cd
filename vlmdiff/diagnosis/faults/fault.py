"""A fault: what it is called, how the reference imitates it, and how a request avoids it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.schema.differences import Difference
from vlmdiff.schema.job import Job
from vlmdiff.sentences import Sentence
from vlmdiff.transforms.overrides import Overrides
from vlmdiff.transforms.resizing import Resizing


@dataclass(frozen=True, eq=False)
class Fault:
    """A rule, so that it can be tried on any request, whether the engine shows its inputs or hides them."""

    difference: Difference
    imitation: Overrides = field(default_factory=Overrides)
    change: Callable[[Job], Job] | None = None
    """Imitates it in the conversation."""
    rewrite: Callable[[Sequence[int]], Sequence[int]] | None = None
    """Imitates it in the prompt's IDs."""
    resizing: Resizing | None = None
    """Imitates it in the tiles."""
    repair: Overrides | None = None
    repair_both: bool = True
    """The repair goes to the reference as well, and makes a request that the fault leaves alone."""
    words: Sentence | None = None
    """What the engine did, to follow its name. Without them, explain/sentences.py words its kind."""

    def applied(self, job: Job) -> Job:
        """With `change` and `imitation`. It may block on image work."""
        return (self.change(job) if self.change else job).with_overrides(self.imitation)

    def symptom(self, experiments: tuple[int, ...]) -> Symptom:
        symptom = Symptom(self.difference, status="suspected", decisive=False, experiments=experiments)
        symptom.repair, symptom.repair_scope = self.repair, "everyone" if self.repair_both else "candidate"
        return symptom

    @property
    def unnamed(self) -> Difference:
        """What can be said when other faults of its kind fit as well."""
        d = self.difference
        if d.kind in ("prompt_edit", "token_edit", "other_image_order", "normalisation"):
            return d.replace(candidate=[])
        if d.kind in ("image_step", "resize_filter", "image_fit", "size_step", "text_step", "dropped_images"):
            return d.replace(name="")
        if d.kind in ("no_antialiasing", "own_filter"):
            return difference("resize_filter")
        if d.kind in ("added_system", "message_step", "dropped_field"):
            return difference("other_prompt")
        return d


Faults = tuple[Fault, ...]
