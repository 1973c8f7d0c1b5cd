"""The English that is marked for translation. Run as a module, it brings the catalogue up to date."""

import ast
import json
import re
from collections import defaultdict
from pathlib import Path

from babel.messages.pofile import write_po
from jinja2 import Environment, nodes

import ui
from ui.i18n import catalogue

ROOT = Path(ui.__file__).parents[1]


def literals(*nodes):
    """A message is a literal, or a choice between literals."""
    for node in nodes:
        if isinstance(node, ast.IfExp):
            yield from literals(node.body, node.orelse)
        elif isinstance(node, ast.Constant) and node.value:
            yield node.value


def _in_python(source):
    markers = ("_", "label", "say") if "from vlmdiff.sentences import" in source else ("_", "label")
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in markers:
            yield from literals(*node.args[:1])
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("joined", "listed"):
            yield from filter(str.strip, literals(*node.args[1:]))


def _in_template(source):
    for call in Environment().parse(source).find_all(nodes.Call):
        if getattr(call.node, "name", "") == "_":
            yield from (first.value for first in call.args[:1] if isinstance(first, nodes.Const))


def _in_script(source):
    return map(json.loads, re.findall(r'(?<![\w`])_\(\s*("(?:[^"\\]|\\.)*")', source))


_FOLDERS = ("ui", "vlmdiff", "backends", "storage", "cli")


def marked():
    """Each string, and the files that have it."""
    readers, found = {".py": _in_python, ".html": _in_template, ".js": _in_script}, defaultdict(set)
    paths = (path for folder in _FOLDERS for path in (ROOT / folder).rglob("*"))
    for path in sorted(path for path in paths if path.suffix in readers):
        for english in readers[path.suffix](path.read_text("utf-8")):
            found[english].add(path.relative_to(ROOT).as_posix())
    return found


def constants():
    """Plain text that a page may look up whole: a verdict, a role, or what a worker says."""
    paths = (path for folder in _FOLDERS for path in (ROOT / folder).rglob("*.py"))
    found = (node for path in paths for node in ast.walk(ast.parse(path.read_text("utf-8"))))
    texts = {node.value for node in found if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    spaced = {text.replace("_", " ") for text in texts}
    return texts | spaced | set(map(str.capitalize, spaced))


def update():
    """Prints what has no translation. An entry that is not marked stays while it is a constant."""
    entries, wanted = catalogue.entries(), marked()
    plain = constants()
    for entry in [entry for entry in entries if entry.id and entry.id not in wanted]:
        entry.locations = []
        if entry.id not in plain:
            entries.delete(entry.id)
    for english, paths in wanted.items():
        entry = entries.get(english) or entries.add(english)
        entry.locations = [(path, None) for path in sorted(paths)]
        if not entry.string:
            print(english)
    for entry in entries:
        entry.flags -= {"python-format", "python-brace-format"}
    with catalogue.PATH.open("wb") as file:
        file.write(b'msgid ""\nmsgstr "Content-Type: text/plain; charset=utf-8\\nLanguage: zh_CN\\n"\n\n')
        write_po(file, entries, width=0, omit_header=True)


if __name__ == "__main__":
    update()
