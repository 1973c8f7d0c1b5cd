"""The body of a curl command, quoted for a POSIX shell or for cmd.exe.

shlex knows neither $'...' nor a here-document, and takes quadratic time on an embedded image.
"""

import re
from collections.abc import Iterator
from typing import Any

from vlmdiff.errors import InputError
from vlmdiff.inputs.openai_format import load_json
from vlmdiff.inputs.pasted.computed import COMPUTED, settled
from vlmdiff.sentences import joined, say

COMMAND = re.compile(
    r"^[ \t]*+(?:[$%>!][ \t]*+)?(?:[A-Z_]++=\S*+[ \t]++)*+curl(?:\.exe)?(?=\s)", re.MULTILINE
)
_MOST_PIECES = 200_000
_DATA_FLAG = re.compile(r"(?:-[sSLkvNif]*d|--(?:json|data(?:-raw|-binary|-ascii)?)(?:=|$))(.*)", re.DOTALL)
_EXPANSION = r"\$\((?:[^()]++|\([^()]*+\))*+\)|\$\{[^{}]*+\}|\$[A-Za-z_]\w*+|`[^`]*+`"
_PIECE = re.compile(
    r"(?P<joined>[\\^`][ \t]*+\n)|(?P<gap>[ \t\xa0]++)"
    r"|<<-?[ \t]*+(?P<document>'\w++'|\"\w++\"|\\?\w++)"
    r"|(?P<end>[\n|;&>])"
    r"|'(?P<literal>[^']*+)'"
    r"|\$'(?P<escaped>(?:[^'\\]++|\\.)*+)'"
    rf"|\"(?P<quoted>(?:[^\"\\$`]++|\\.|{_EXPANSION}|[$`])*+)\""
    rf"|(?P<computed>{_EXPANSION})"
    r"|\\?(?P<bare>(?<=\\).|[\w/:.=@-]++|[^'\"])",
    re.DOTALL,
)
_ESCAPE = re.compile(r"\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U000[\da-fA-F]{5}|[0-7]{1,3}|[abfnrtv\\'\"])")


def body_of(text: str, what: str) -> Any:
    if '^\\^"' in text:  # as a browser escapes a quote for cmd.exe, where `$` means nothing
        text = re.sub(r"\^(\n\n?|.)", lambda found: found[1].removeprefix("\n"), text)
        text = re.sub(r"[$`]", r"\\\g<0>", text)
    first, *others = (found.end() for found in COMMAND.finditer(text))
    if others:
        raise InputError(
            say("{what} holds {others} curl commands. Give one.", what=what, others=len(others) + 1)
        )
    document: list[str] = []
    words = iter(list(_words(text, first, document, what)))
    bodies = [flag[1] or next(words, "") for word in words if (flag := _DATA_FLAG.fullmatch(word))]
    if len(bodies) != 1:
        raise InputError(
            say(
                "{what} is a curl command with {bodies} bodies. It needs one, after -d or --json, and a "
                "backslash at the end of each line but the last."
                if bodies
                else "{what} is a curl command with no bodies. It needs one, after -d or --json, and a "
                "backslash at the end of each line but the last.",
                what=what,
                bodies=len(bodies),
            )
        )
    body = document[0] if document and bodies[0] == "@-" else bodies[0]
    if body.startswith("@") or body == COMPUTED:
        raise InputError(
            say(
                "{what} is a curl command whose body is in a file or a variable, which vlmdiff does not "
                "open. Give the body itself.",
                what=what,
            )
        )
    try:
        return settled(load_json(body, say("The curl command's body")), what)
    except InputError as error:
        if COMPUTED in body and "not valid JSON" in str(error):
            raise InputError(
                joined([str(error), say("It uses a shell variable: write the value in its place.")])
            ) from None
        raise


def _words(text: str, at: int, document: list[str], what: str) -> Iterator[str]:
    """The command's arguments. Its here-document, if it has one, is added to `document`."""
    word: list[str] = []
    marker = ""
    for _ in range(_MOST_PIECES):
        piece = _PIECE.match(text, at)
        if piece is None and at < len(text):
            line = text.count("\n", 0, at) + 1
            raise InputError(
                say(
                    "{what} is a curl command with a quote on line {line} that is never closed.",
                    what=what,
                    line=line,
                )
            )
        kind = piece.lastgroup if piece else "end"
        if kind in ("gap", "document", "end") and word:
            yield "".join(word)
            word = []
        if piece is None or kind == "end":
            document += [_document(text, at, marker)] if marker else []
            return
        at = piece.end()
        if kind == "document":
            marker = piece[kind]
        elif kind and kind not in ("gap", "joined"):
            word.append(_unquoted(kind, piece[kind]))
    raise InputError(
        say(
            "{what} is a curl command of over {most_pieces:,} pieces. Give its JSON body alone.",
            what=what,
            most_pieces=_MOST_PIECES,
        )
    )


def _unquoted(kind: str, text: str) -> str:
    if kind == "escaped":
        return _ESCAPE.sub(lambda found: found[0].encode().decode("unicode_escape"), text)
    if kind == "quoted":
        return _expanded(text, '"')
    return COMPUTED if kind == "computed" else text


def _document(text: str, at: int, marker: str) -> str:
    name = marker.strip("'\"\\")
    lines = re.split(rf"(?m)^[ \t]*+{name}[ \t]*+$", text[at:].partition("\n")[2], maxsplit=1)[0]
    return _expanded(lines) if marker == name else lines


def _expanded(text: str, quote: str = "") -> str:
    def read(found: re.Match[str]) -> str:
        return COMPUTED if found[1] is None else found[1].strip("\n")

    return re.sub(rf"\\([\\$`\n{quote}])|{_EXPANSION}", read, text)
