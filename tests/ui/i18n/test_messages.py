"""The source says what a page can show with `say`, so that no sentence needs parsing to be translated."""

import ast
import re
from functools import cache

from tests.support.marked_strings import ROOT, literals
from vlmdiff.sentences import PLACEHOLDER

NOT_ON_A_PAGE = re.compile(
    r"/workers?/|/plugin/|launch/guard|zero_gpu/device"  # They run in an engine's environment.
    r"|vlmdiff/(config|library|calibration|packages|batches/(accepting|golden|reports/(files|gate)))"
    r"|storage/(maintenance|migrations|upgrades|transfer/(importing|records)|db/(backup|machines|migrate))"
)
ERRORS = re.compile(
    r"(Vlmdiff|Input|NotFound|Forbidden|Busy|Engine|Refused|OutOfMemory|Storage|DiskFull|Lasting|MissingImage"
    r"|NotMade|ShortAnswer|Overtaken|NoGpu|NotRecorded)Error"
)
SHOWN = {"summary", "fix", "note", "notes", "error", "activity", "detail", "description", "conclusion"}
SHOWN |= {"verdict_reason", "problem", "evidence", "withheld"}


@cache
def nodes():
    paths = (
        path for folder in ("vlmdiff", "backends", "storage", "ui") for path in (ROOT / folder).rglob("*.py")
    )
    return [
        (f"{name}:{node.lineno}", node)
        for path in paths
        if not NOT_ON_A_PAGE.search(name := path.relative_to(ROOT).as_posix())
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.expr)
    ]


def called(node):
    return getattr(node.func, "id", "") if isinstance(node, ast.Call) else ""


def is_plain_english(node):
    """Whether it is, or can be, words that `say` did not make."""
    match node:
        case ast.Constant(str(text)):
            return " " in text
        case ast.JoinedStr(parts):
            return any(map(is_plain_english, parts))
        case ast.Call(func=ast.Attribute(value=text, attr="join" | "format" | "strip")):
            return is_plain_english(text)
        case ast.IfExp(body=one, orelse=other) | ast.BinOp(left=one, right=other):
            return is_plain_english(one) or is_plain_english(other)
        case ast.BoolOp(values=items) | ast.Tuple(items) | ast.List(items) | ast.Dict(values=items):
            return any(map(is_plain_english, items))
    return False


def test_every_error_and_every_field_that_is_shown_is_given_a_message():
    def given(call):
        yield from call.args[:1] if ERRORS.fullmatch(called(call)) else ()
        yield from (keyword.value for keyword in call.keywords if keyword.arg in SHOWN)

    calls = [(where, node) for where, node in nodes() if isinstance(node, ast.Call)]
    assert [where for where, call in calls if any(map(is_plain_english, given(call)))] == []


def test_no_message_is_made_or_joined_as_plain_text():
    def loses_a_message(node):
        if called(node) in ("say", "_"):
            return isinstance(node.args[0], ast.JoinedStr | ast.BinOp)
        if isinstance(node, ast.BinOp):
            return "say" in (called(node.left), called(node.right))
        return isinstance(node, ast.FormattedValue) and called(node.value) == "say"

    assert [where for where, node in nodes() if loses_a_message(node)] == []


def test_a_message_with_values_has_one_for_each_placeholder_and_uses_each():
    def is_wrong(call):
        names = {found["name"] for text in literals(call.args[0]) for found in PLACEHOLDER.finditer(text)}
        given = {keyword.arg for keyword in call.keywords}
        return given and None not in given and not given <= names <= given | filled_later

    filled_later = {"other", "actual", "expected", "value", "port"}
    assert [where for where, node in nodes() if called(node) == "say" and is_wrong(node)] == []
