"""The request in Python code: a dict, a list of messages, or a client's call. Only literals are read."""

import ast
import re
from collections import Counter
from typing import Any

from vlmdiff.errors import InputError
from vlmdiff.inputs.pasted import offline
from vlmdiff.inputs.pasted.computed import COMPUTED, settled
from vlmdiff.sentences import say

LONGEST = 300_000
"""Characters, apart from embedded files. A syntax tree takes hundreds of times its source's memory."""
_EMBEDDED = re.compile(r"(?<=;base64,)[\w+/=-]{100,}", re.ASCII)
_SET_ASIDE = "\ufdd1"
_JSON_NAMES = {"true": True, "false": False, "null": None}


def body_of(text: str, what: str) -> Any:
    """Raises SyntaxError for a text that is not Python."""
    files: dict[str, str] = {}

    def set_aside(found: re.Match[str]) -> str:
        files[mark := f"{_SET_ASIDE}{len(files)}{_SET_ASIDE}"] = found[0]
        return mark

    code = _EMBEDDED.sub(set_aside, text)
    if len(code) > LONGEST:
        raise InputError(
            say(
                "{what} is not valid JSON, and has {code:,} characters beside its images; the limit for "
                "Python is {longest:,}. Give it as JSON.",
                what=what,
                code=len(code),
                longest=LONGEST,
            )
        )
    try:
        tree = _parsed(code)
        return settled(_Literals(tree, files, len(text), what).request(), what)
    except (RecursionError, MemoryError):
        raise InputError(say("{what} is nested too deeply.", what=what)) from None


def _parsed(code: str) -> ast.Module:
    """Code that was copied out of a function is indented. Dedenting it would change its long strings."""
    indented = code.lstrip("\n").startswith((" ", "\t"))
    try:
        return ast.parse("if 1:\n" * indented + code)
    except SyntaxError as error:
        error.lineno = error.lineno and error.lineno - indented
        raise
    except ValueError:
        raise SyntaxError("invalid character") from None


class _Literals:
    def __init__(self, tree: ast.Module, files: dict[str, str], length: int, what: str) -> None:
        self._nodes, self._files, self._what = list(ast.walk(tree)), files, what
        self._left = 4 * length + LONGEST
        """A name can be used many times over, by names that are."""
        self._cost_of_a_node = self._left // LONGEST
        self._assigned = {
            target.id: node.value
            for node in self._nodes
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
            for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
            if isinstance(target, ast.Name)
        }
        self._changed = _changed_names(self._nodes)

    def request(self) -> Any:
        body = self._body()
        if not isinstance(body, dict):
            return body
        for name in offline.ARGUMENTS:
            if isinstance(body.get(name), dict):
                settings = offline.respelled(body.pop(name))
                return body | settings
        return body if any(map(offline.is_setting, body)) else self._settings() | body

    def _settings(self) -> dict[str, Any]:
        """Those of a `SamplingParams(...)` or its like, and `generate(...)`'s own keywords."""
        made = [node for node in self._nodes if offline.makes_settings(node)]
        keywords = [own for node in self._nodes if (own := offline.settings_given_to_generate(node))]
        if len(made) > 1 or len(keywords) > 1:
            raise InputError(
                say("{what} has more than one set of decoding settings. Give one.", what=self._what)
            )
        settings = self._read(made[0]) if made else {}
        if made and (self._is_changed(made[0]) or settings == COMPUTED):
            return {offline.called(made[0]): COMPUTED}
        overriding = {name: self._read(value) for own in keywords for name, value in own.items()}
        return offline.respelled(settings | overriding)

    def _is_changed(self, node: ast.AST) -> bool:
        return any(value is node and name in self._changed for name, value in self._assigned.items())

    def _name_the_arguments(self) -> None:
        """vLLM's `llm.chat(messages, params)` takes its first two by position."""
        for node in self._nodes:
            if isinstance(node, ast.Call) and offline.called(node) == "chat" and node.args:
                first = node.args[0]
                if isinstance(self._assigned.get(getattr(first, "id", ""), first), ast.List):
                    node.keywords += map(ast.keyword, ("messages", "sampling_params"), node.args)

    def _body(self) -> Any:
        self._name_the_arguments()
        found = [node for node in self._nodes if _has_messages(node)]
        if not found and "messages" in self._assigned:
            return {"messages": self._read(ast.Name("messages"))}
        found = found or [
            n.value for n in self._nodes if isinstance(n, ast.Expr) and isinstance(n.value, ast.List)
        ]
        if len(found) != 1:
            raise InputError(
                say(
                    "{what} is not valid JSON, and as Python it holds {found} requests. Give one dict with "
                    '"messages", or one call with messages=.'
                    if found
                    else "{what} is not valid JSON, and as Python it holds no requests. Give one dict with "
                    '"messages", or one call with messages=.',
                    what=self._what,
                    found=len(found),
                )
            )
        request = found[0]
        if isinstance(request, ast.List):
            return {"messages": self._read(request)}
        if self._is_changed(request):
            return COMPUTED
        request = self._merged(request)
        return self._table(_pairs(request)) if isinstance(request, ast.Call) else self._read(request)

    def _merged(self, request: ast.AST) -> ast.AST:
        """The outermost dict, call or `|` that takes in the request, as `create(**base, seed=1)` does."""
        merges: dict[ast.AST, list[ast.AST]] = {}
        for node in self._nodes:
            for part in _merged_parts(node):
                named = self._assigned.get(part.id) if isinstance(part, ast.Name) else None
                merges.setdefault(named or part, []).append(node)
        while outer := merges.pop(request, None):
            if len(outer) > 1:
                raise InputError(
                    say(
                        "{what} makes {outer} requests from one dict. Give one.",
                        what=self._what,
                        outer=len(outer),
                    )
                )
            request = outer[0]
        return request

    def _read(self, node: ast.AST) -> Any:
        self._spend(self._cost_of_a_node)
        match node:
            case ast.Constant(value=str() as text):
                return self._text(text)
            case ast.Constant(value=None | bool() | int() | float()):
                return node.value
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
                return -number
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self._read(item) for item in items]
            case ast.Dict() | ast.Call(func=ast.Name(id="dict"), args=[]):
                return self._table(_pairs(node))
            case ast.Call(args=[]) if offline.makes_settings(node):
                return self._table(_pairs(node))
            case ast.Name(id=name) if name in self._assigned and name not in self._changed:
                return self._read(self._assigned[name])
            case ast.Name(id=name):
                return _JSON_NAMES.get(name, COMPUTED)
            case ast.FormattedValue(value=inner, conversion=-1, format_spec=None):
                return self._read(inner)
            case ast.JoinedStr(values=parts):
                return self._joined(parts)
            case ast.BinOp(op=ast.BitOr(), left=left, right=right):
                return self._table([(None, left), (None, right)])
            case ast.BinOp(op=ast.Add(), left=left, right=right):
                return self._joined([left, right])
        return COMPUTED

    def _joined(self, parts: list[ast.expr]) -> str:
        return "".join(text if isinstance(text := self._read(part), str) else COMPUTED for part in parts)

    def _table(self, pairs: list[tuple[ast.expr | None, ast.expr]]) -> dict[str, Any]:
        table: dict[str, Any] = {}
        for key, node in pairs:
            value = self._read(node)
            if key is None:  # **options
                table |= value if isinstance(value, dict) else {COMPUTED: None}
            else:
                table[str(self._read(key))] = value
        return table

    def _text(self, text: str) -> str:
        """JSON writes an emoji as two surrogates, which Python leaves apart."""
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")

        def restored(mark: re.Match[str]) -> str:
            self._spend(len(file := self._files.get(mark[0], mark[0])))
            return file

        self._spend(len(text))
        return re.sub(rf"{_SET_ASIDE}\d+{_SET_ASIDE}", restored, text)

    def _spend(self, characters: int) -> None:
        self._left -= characters
        if self._left < 0:
            raise InputError(say("{what} repeats its variables too often. Give it as JSON.", what=self._what))


def _changed_names(nodes: list[ast.AST]) -> set[str]:
    """Those that are bound twice, or whose items or methods are used, as in `messages.append(...)`."""
    bound = Counter(n.id for n in nodes if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Load))
    bound.update(node.arg for node in nodes if isinstance(node, ast.arg))
    owners = (node.value for node in nodes if isinstance(node, ast.Attribute | ast.Subscript))
    reached = {owner.id for owner in owners if isinstance(owner, ast.Name)}
    return reached | {name for name, count in bound.items() if count > 1}


def _pairs(node: ast.Dict | ast.Call) -> list[tuple[ast.expr | None, ast.expr]]:
    if isinstance(node, ast.Dict):
        return list(zip(node.keys, node.values, strict=True))
    return [(ast.Constant(word.arg) if word.arg else None, word.value) for word in node.keywords]


def _merged_parts(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        return [node.left, node.right]
    return (
        [value for key, value in _pairs(node) if key is None] if isinstance(node, ast.Dict | ast.Call) else []
    )


def _has_messages(node: ast.AST) -> bool:
    keys = (key for key, _ in _pairs(node)) if isinstance(node, ast.Dict | ast.Call) else ()
    return any(isinstance(key, ast.Constant) and key.value == "messages" for key in keys)
