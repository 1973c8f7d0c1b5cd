"""Fixes for a model that answers through its own `chat`, which sets or drops `generate`'s arguments."""

from vlmdiff.sentences import say

_BY_CRITERIA = say("stopping_criteria=StoppingCriteriaList([lambda ids, _: ids[0, -1].item() in {value}])")
_ANY = {
    "chat_template": say(
        "The model's own chat method writes the prompt: pass it the intended system message and history, or "
        "give the other engine a template that writes the same."
    ),
    "image_order": say("Put each image at its place in the text that chat is given."),
}
FIXES = {
    "InternVL-Chat": _ANY
    | {
        "image_size": say(
            "Cut the image into as many tiles before chat: max_num in the model card's load_image."
        ),
        "decoding": say("Put {value} in the generation_config that chat is given."),
        "sampling": say("Put do_sample=False in the generation_config that chat is given."),
        "stop_tokens": say(
            "chat overwrites eos_token_id. Put {by_criteria} in the generation_config that chat is given.",
            by_criteria=_BY_CRITERIA,
        ),
    },
    "InternLM-XComposer2": _ANY
    | {
        "image_size": say("Pass chat the image as model.vis_processor makes it."),
        "decoding": say("Pass it to chat: model.chat(..., {value})."),
        "sampling": say("Pass it to chat: model.chat(..., do_sample=False)."),
        "stop_tokens": say(
            "chat overwrites eos_token_id. Pass it to chat: model.chat(..., {by_criteria}).",
            by_criteria=_BY_CRITERIA,
        ),
    },
    "MiniCPM-V": _ANY
    | {
        "image_size": say("Pass chat the same max_slice_nums."),
        "decoding": say(
            "Pass it to chat: model.chat(..., {value}). It reads only temperature, top_k, top_p and "
            "repetition_penalty."
        ),
        "sampling": say(
            "Pass it to chat: model.chat(..., sampling=False, num_beams=1, repetition_penalty=1.0)."
        ),
        "stop_tokens": say(
            "chat overwrites eos_token_id. Before it, run model.terminators += "
            "tokenizer.convert_ids_to_tokens({value})."
        ),
    },
    "Qwen-VL": _ANY
    | {
        "image_size": say("Give chat the path of the image as it is, which the model resizes itself."),
        "decoding": say("Pass it to chat: model.chat(..., {value})."),
        "sampling": say("Pass it to chat: model.chat(..., do_sample=False)."),
        "stop_tokens": say(
            "Pass it to chat: model.chat(..., stop_words_ids=[[token] for token in {value}])."
        ),
    },
}
"""By the family's title. They take the place of the backend's own."""
