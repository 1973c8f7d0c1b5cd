"""Correct engines. None of these may be called a mismatch."""

from benchmarks.bug_reports.bodies import (
    BRIEF,
    COLOUR,
    DESCRIBE,
    HELPFUL,
    LOCATE,
    SEE,
    WHERE,
    ask,
    assistant,
    attach,
    chat,
    draw,
    one_of,
    upside_down,
    user,
)
from benchmarks.bug_reports.case import Case
from benchmarks.bug_reports.own_engine import toy

_TURNS = (user(attach("blue square top right"), DESCRIBE), assistant("A blue square at the top right."))

CASES = [
    Case("clean-float32", ask("red square top left"), dtype="float32"),
    Case("clean-float16", ask("blue circle bottom left"), dtype="float16"),
    Case("clean-eager", ask("green triangle top right"), kernel="eager"),
    Case("clean-chunked", ask("yellow square bottom right", LOCATE), chunk=5),
    Case("clean-jpeg", ask(attach("cyan circle top left", "JPEG", quality=70))),
    Case("clean-webp", ask(attach("red triangle bottom left", "WEBP"), SEE)),
    Case("clean-gif", ask(attach("blue triangle top left", "GIF"), COLOUR)),
    Case("clean-bmp", ask(attach("green square top left", "BMP"), WHERE)),
    Case("clean-exif", ask(upside_down("yellow circle top right"))),
    Case("clean-transparent", ask(attach(draw("cyan square bottom left", ground=None)))),
    Case("clean-wide", ask(attach(draw("red circle bottom right", (300, 110))))),
    Case("clean-turns", chat(HELPFUL, *_TURNS, user(WHERE))),
    Case("clean-brief", chat(BRIEF, user(attach("green circle bottom left"), SEE))),
    Case(
        "clean-two-images", chat(user(attach("red square top left"), attach("blue circle bottom right"), SEE))
    ),
    Case("clean-no-image", chat({"role": "user", "content": DESCRIBE})),
    Case("clean-chinese", ask("yellow triangle bottom left", "这是什么形状？🙂")),
    Case("clean-repetition", chat(*_TURNS, user(WHERE), repetition_penalty=1.3)),
    Case(
        "clean-counts", ask("cyan triangle bottom right", LOCATE, presence_penalty=1.5, frequency_penalty=1)
    ),
    Case("clean-stop", ask("red circle top left", stop=["he to"])),
    Case(
        "clean-stop-id",
        ask("blue square bottom right", stop_token_ids=toy.processor().tokenizer.encode(" the")),
    ),
    Case("clean-limit", ask("green square top right", max_tokens=3)),
    Case("clean-specials", ask("yellow square top left", LOCATE, skip_special_tokens=False)),
    Case("clean-json", ask("blue circle top right", COLOUR, response_format=one_of("red", "blue", "green"))),
    Case(
        "clean-sampled",
        ask("cyan square top right", temperature=0.8, top_p=0.9, seed=3),
        consequences=("sampling",),
    ),
    Case("clean-no-stream", ask("red square bottom left", SEE), habit="no stream"),
    Case("clean-bursts", ask("green triangle bottom left"), habit="bursts"),
    Case("clean-no-logprobs", ask("yellow circle bottom right", WHERE), habit="no logprobs"),
    # Near-ties, where rounding alone picks the other word. Which of them do depends on the processor.
    Case("clean-tie", ask("red square top left")),
    Case("clean-tie-float16", ask("blue square top right"), dtype="float16"),
    Case("clean-tie-float16-eager", ask("cyan triangle top right", COLOUR), dtype="float16", kernel="eager"),
    Case("clean-tie-eager", ask("yellow square top left", SEE), kernel="eager"),
    Case("clean-tie-chunked", ask("cyan circle top left", WHERE), chunk=5),
    Case("clean-tie-first-token", ask("blue circle top right", COLOUR)),
    Case("clean-tie-bmp", ask(attach("green square top left", "BMP"))),
    Case("clean-tie-stop", ask("cyan square top left", stop=[" at"])),
    Case("clean-tie-limit", ask("green circle top right", COLOUR, max_tokens=3)),
    Case("clean-tie-penalty", ask("blue square top left", SEE, frequency_penalty=0.5)),
    Case("clean-tie-rounded", ask("yellow square top right"), habit="rounded logprobs"),
    Case("clean-tie-no-end-token", ask("red circle top right", COLOUR), habit="no end token"),
    Case("clean-tie-no-usage", ask("cyan triangle top left", WHERE), habit="no usage"),
    Case("clean-tie-no-logprobs", ask("green square top right", SEE), habit="no logprobs"),
]
