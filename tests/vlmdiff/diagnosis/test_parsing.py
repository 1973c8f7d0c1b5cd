import json

import pytest

from vlmdiff.diagnosis.evidence.parsing import damage
from vlmdiff.inputs.conversation import ToolCall
from vlmdiff.schema.trace import Trace

SPECIALS = ["<|channel>", "<channel|>", "<|channel|>", "<|message|>", "<|end|>", "<|start|>", "<|call|>"]
THOUGHT = '<think>It is red.</think>\nA <img src="a.png"> square.'
HERMES = (
    '好的<tool_call>\n{"name": "mark", "arguments": {"x": -15, "y": 2.5, "at": "é\\n"}}\n</tool_call>完成'
)
XML = "<tool_call>\n<function=mark>\n<parameter=x>\n-15\n</parameter>\n<parameter=on>\nTrue\n</parameter>\n</function>\n</tool_call>"  # noqa: E501
GEMMA = "<|channel>thought\nIt is red.<channel|>A square."
HARMONY = "<|channel|>analysis<|message|>It is red.<|end|><|start|>assistant<|channel|>final<|message|>yes"
MARK = {"x": -15, "y": 2.5, "at": "é\n"}


def judged(generated, reasoning="", text="", *calls):
    made = [ToolCall(name=name, arguments=a if isinstance(a, str) else json.dumps(a)) for name, a in calls]
    returned = Trace(reasoning=reasoning, text=text, tool_calls=made, generated=generated)
    found = damage(generated, [one for one in SPECIALS if one in generated], returned, False)
    return found and (found.kind.removeprefix("parser_"), found.sure)


@pytest.mark.parametrize(
    "parsed",
    [
        (THOUGHT, "It is red.", 'A <img src="a.png"> square.'),
        (HERMES, "", "好的完成", ("mark", MARK)),
        (f"Hm.</think>{HERMES}", "", "Hm.</think>好的完成", ("mark", MARK)),
        (f"Hm.</think>{HERMES}", "Hm.", HERMES),
        (HERMES, "", "好的完成", ("mark", {"at": "é\n", "y": "2.5", "x": -15.0})),
        (XML, "", "", ("mark", {"x": -15, "on": True})),
        (GEMMA, "It is red.", "A square."),
        (HARMONY, "It is red.", "yes"),
        ("[THINK]Red.[/THINK]A square.", "Red.", "A square."),
        ("<think>Red.</think><answer>A square.</answer>", "Red.", "A square."),
        ('[TOOL_CALLS]mark[ARGS]{"x": 1}', "", "", ("mark", {"x": 1})),
        ('[mark(at="top"), mark(at="left")]', "", "", ("mark", {"at": "top"}), ("mark", {"at": "left"})),
        ("It is red and", "It is red and", ""),
    ],
)
def test_a_sound_parser_of_any_format_does_no_damage(parsed):
    assert judged(*parsed) is None


@pytest.mark.parametrize(
    ("parsed", "expected"),
    [
        ((THOUGHT, "It is red.", "A square."), ("lost_text", True)),
        ((THOUGHT, "It is red.", 'A <IMG SRC="A.PNG"> SQUARE.'), ("added_text", True)),
        ((THOUGHT, 'A <img src="a.png"> square.', "It is red."), ("moved_text", True)),
        ((THOUGHT, "", 'It is red. A <img src="a.png"> square.'), ("moved_text", True)),
        ((HERMES, "", "好的", ("mark", MARK)), ("lost_text", True)),
        ((HERMES, "", "好的完成", ("mark", MARK), ("mark", MARK)), ("other_calls", True)),
        ((HERMES, "", "好的完成", ("mark", MARK | {"x": 15})), ("other_calls", True)),
        ((HERMES, "", "好的完成", ("mark", json.dumps(MARK) * 2)), ("other_calls", True)),
        ((HERMES, HERMES, ""), ("other_calls", False)),
        ((XML, "", "", ("other", {"x": -15, "on": True})), ("other_calls", True)),
        ((XML, "", "", ("mark", {"on": -15, "x": True})), ("other_calls", False)),
        ((XML, "", "", ("mark", {"x": -15})), ("lost_text", False)),
        ((GEMMA, "It is red.", ""), ("lost_text", True)),
        ((GEMMA, "It is red.", "It is red. A square."), ("added_text", True)),
        ((HARMONY, "It is red.", ""), ("lost_text", False)),
    ],
)
def test_damage_is_named_and_is_sure_only_where_no_format_could_explain_it(parsed, expected):
    assert judged(*parsed) == expected
