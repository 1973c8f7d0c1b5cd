"""The sentences of a fix. Those of a Remedy are made from its data, so that the two cannot disagree."""

from collections.abc import Sequence

from vlmdiff.schema.remedies import Remedy
from vlmdiff.sentences import joined, say

Advice = str | Remedy
_UNQUANTISED = {
    "weights": say("Serve the model from an unquantised file, such as F16."),
    "projector": say("Serve the projector (mmproj) from an unquantised file, such as F16."),
}


def in_words(advice: Sequence[Advice]) -> str:
    """Text to copy comes last, where no full stop or other sentence can be taken for a part of it."""
    said = [one if isinstance(one, str) else _what_to_do(one) for one in advice]
    said += [_to_copy(one) for one in advice if isinstance(one, Remedy)]
    return joined(dict.fromkeys(said))


def _what_to_do(remedy: Remedy) -> str:
    said = [remedy.note]
    if remedy.no_setting:
        said.append(say("This is the engine's own behaviour, and no setting changes it."))
    if remedy.release:
        said.append(say("Upgrade to {release} or later.", release=remedy.release))
    if remedy.unquantised:
        said.append(_UNQUANTISED[remedy.unquantised])
    added, removed = " ".join(remedy.add), ", ".join(remedy.remove)
    if remedy.file:
        said.append(removed and say("Remove from its {file}: {removed}.", file=remedy.file, removed=removed))
    elif added and removed:
        said.append(
            say(
                "Start {program} with `{added}`, and without {removed}.",
                program=remedy.program,
                added=added,
                removed=removed,
            )
        )
    elif added:
        said.append(say("Start {program} with `{added}`.", program=remedy.program, added=added))
    elif removed:
        said.append(say("Start {program} without {removed}.", program=remedy.program, removed=removed))
    return joined(said)


def _to_copy(remedy: Remedy) -> str:
    if remedy.file and remedy.add:
        return say("Set this in its {file}: {lines}", file=remedy.file, lines="\n".join(remedy.add))
    return remedy.template and say("Save this as FILE: {template}", template=remedy.template)
