"""The fix for a prompt that differs because of what the model's own chat method does.

An engine's usual advice is to use the checkpoint's template, which such an engine does already.
"""

import json

from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.diagnosis.evidence import own_chat
from vlmdiff.sentences import joined, say


def fix(case: Case, symptom: Symptom) -> str:
    """Empty if that is not the reason."""
    if symptom.difference.kind not in own_chat.KINDS:
        return ""
    advice = []
    if (gap := case.once(own_chat.gap)) and (case.both_saw("prompt") or _fits_unseen(gap, symptom)):
        advice.append(_closing(gap))
    elif own_chat.lacks_a_template(case):
        advice.append(
            say("Give the engine a chat template that writes the prompt of the model's own chat method.")
        )
    if placeholder := own_chat.placeholder_read_as_text(case):
        advice.append(
            say(
                "Remove {placeholder} from the text: this engine reads it as words, and places the image "
                "itself.",
                placeholder=placeholder,
            )
        )
    return joined(advice)


def _fits_unseen(gap: own_chat.Gap, symptom: Symptom) -> bool:
    """A hidden prompt may differ for another reason. Where there is a repair, an experiment has tried it."""
    if gap.repair:
        return symptom.repair == gap.repair
    return symptom.difference.kind in ("prompt_length", "prompt_edit")


def _closing(gap: own_chat.Gap) -> str:
    """The system message is quoted because it is the model's, and so cannot be private."""
    if gap.repair is None:
        return say(
            "The model's chat method writes another prompt than the checkpoint's chat template, which "
            "engines use. Change chat_template in its tokenizer_config.json to write the reference's prompt."
        )
    if gap.repair.system is None:
        return say(
            "The model's chat method turns thinking off, and the checkpoint's chat template does so only "
            'when asked. Send chat_template_kwargs={"enable_thinking": false}.'
        )
    message = json.dumps({"role": "system", "content": gap.repair.system}, ensure_ascii=False)
    return say(
        "The model's chat method adds a system message that the checkpoint's chat template lacks. To get "
        "the same answer, send {message} first.",
        message=message,
    )
