"""What a validator or a parser found, in vlmdiff's words. No value is echoed: it may be secret or huge."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from vlmdiff.sentences import Sentence, joined, say

_MOST_SHOWN = 5
_WHOLE_NUMBER, _NUMBER = say("must be a whole number"), say("must be a number")
_LIST, _TABLE = say("must be a list"), say("must be a set of keys and values")
_ONE_OF, _TIME = say("must be {expected}"), say("must be a date, such as 2026-01-31")
_RULES = {
    "missing": say("is missing"),
    "extra_forbidden": say("unknown key"),
    "literal_error": _ONE_OF,
    "enum": _ONE_OF,
    "union_tag_invalid": say("its {discriminator} must be one of {expected_tags}"),
    "union_tag_not_found": say("has no {discriminator}"),
    "greater_than": say("must be more than {gt}"),
    "greater_than_equal": say("must be at least {ge}"),
    "less_than": say("must be less than {lt}"),
    "less_than_equal": say("must be at most {le}"),
    "finite_number": say("must be a finite number"),
    "too_short": say("must have at least {min_length} item(s)"),
    "too_long": say("must have at most {max_length} item(s)"),
    "string_too_short": say("must have at least {min_length} character(s)"),
    "string_too_long": say("must have at most {max_length} character(s)"),
    "string_pattern_mismatch": say("must match the pattern {pattern}"),
    "string_unicode": say("holds a broken character"),
    "int_parsing_size": say("is too large"),
    "json_invalid": say("is not valid JSON"),
    "recursion_loop": say("is nested too deeply"),
    "string": say("must be text"),
    "bool": say("must be true or false"),
    "path": say("must be a path"),
    "int": _WHOLE_NUMBER,
    "float": _NUMBER,
    **dict.fromkeys(("list", "tuple", "set", "frozen", "iterable"), _LIST),
    **dict.fromkeys(("dict", "mapping", "model", "dataclass"), _TABLE),
    **dict.fromkeys(("date", "datetime", "timezone"), _TIME),
}
"""By pydantic's type of error, or else by that type's first word."""
_BRANCH = re.compile(r"[\w-]+\[.*\]|str|int|float|bool|constrained-\w+|\[key\]")
"""Where a field has several types, pydantic names each one that it tried as a step of the path."""
_SYNTAX = {
    r"escape|Unescaped|hex value": say("a backslash starts no known escape"),
    r"(?i)unterminated|Illegal character '\\n'|Expected \"'": say("a quotation is not closed"),
    r"control character|(Illegal|invalid) character": say("it has a character that is not allowed there"),
    r"never closed|Unclosed|Expected '\]": say("a bracket is not closed, or a comma is missing"),
    r"',' delimiter|forgot a comma": say("a comma or a closing bracket is missing"),
    r"':' delimiter": say("a colon is missing"),
    r"Expected '='": say("an equals sign is missing"),
    r"property name|trailing comma": say("a key in double quotes is missing, or there is a comma too many"),
    r"Expecting value|Invalid value": say("a value is missing, or is text without quotes"),
    r"Extra data|Expected newline": say("there is more after the end of a value"),
    r"Cannot (overwrite|declare|redefine|mutate)|Duplicate": say("a key or a table is given twice"),
}
"""By the words of Python's parsers of JSON, TOML and Python."""


def explain(problems: Iterable[Mapping[str, Any]]) -> Sentence:
    """Each of a ValidationError's `errors()`, as `field: rule`."""
    rules: dict[str, list[str]] = {}
    for problem in problems:
        field = ".".join(str(step) for step in problem["loc"] if not _BRANCH.fullmatch(str(step)))
        if field not in rules and len(rules) == _MOST_SHOWN:
            break
        rules.setdefault(field, []).append(rule_of(problem))
    broken = ((field, joined(dict.fromkeys(some), " or ")) for field, some in rules.items())
    said = (say("{field}: {rule}", field=field, rule=rule) if field else rule for field, rule in broken)
    return joined(said, "; ")


def rule_of(problem: Mapping[str, Any]) -> str:
    kind, limits = problem["type"], problem.get("ctx", {})
    if kind == "value_error":  # raised by one of vlmdiff's own validators
        return str(limits["error"])
    rule = _RULES.get(kind) or _RULES.get(kind.partition("_")[0], say("is not valid"))
    return rule.format(**{name: _as_typed(limit) for name, limit in limits.items()})


def _as_typed(limit: object) -> object:
    if isinstance(limit, float) and limit.is_integer():
        return int(limit)
    return joined(limit.split(" or "), " or ") if isinstance(limit, str) else limit


def syntax_mistake(error: Exception, first_line: int = 1) -> Sentence:
    """What is wrong with some JSON, TOML or Python, and where. `first_line` is its place in its file."""
    if isinstance(error, RecursionError):
        return say("it is nested too deeply")
    words = getattr(error, "msg", None) or str(error)
    known = (said for pattern, said in _SYNTAX.items() if re.search(pattern, words))
    what = next(known, say("it has a mistake"))
    in_toml = re.search(r"\(at line (\d+), column (\d+)\)$", str(error))
    line, column = (
        in_toml.groups() if in_toml else (getattr(error, name, None) for name in ("lineno", "colno"))
    )
    if not line:
        return what
    return say(
        "{what} (line {line}, column {column})" if column else "{what} (line {line})",
        what=what,
        line=int(line) + first_line - 1,
        column=column,
    )
