import io
import re
from datetime import UTC, datetime

from rich.console import Console

from cli.runs.terminal import print_run
from tests.support.requests import ask
from ui.run.panels import render_panel
from ui.run.text import marked_answer, visible
from vlmdiff.schema.request import Column
from vlmdiff.schema.run import Result, Run


def run_of(*results):
    columns = tuple(Column(name=result.backend, backend=result.backend) for result in results)
    request, _ = ask("?", columns=columns)
    return Run(id="0" * 16, created_at=datetime.now(UTC), request=request, reference="a", results=results)


def test_a_long_prompt_opens_only_at_its_start_and_its_first_difference():
    ids = [5] * 700 + [10 + n % 997 for n in range(30_000)]
    reference = Result(backend="a", prompt_token_ids=ids, image_token_ids=(5,))
    candidate = reference.replace(backend="b", prompt_token_ids=(*ids[:20_000], 7, *ids[20_000:]))
    shown = render_panel("prompt_tokens", run_of(reference, candidate), {}).partition('data-column="b"')[2]
    assert shown.count('class="run-chips"') == 2
    assert "image × 700" in shown
    assert re.findall(r'first" data-id="(\d+)"', shown) == ["7"]


def test_an_answer_is_marked_where_it_differs_and_stays_text():
    assert marked_answer("<b>a cat & b", "<b>a <i> & b") == "&lt;b&gt;a <mark>&lt;i&gt;</mark> &amp; b"


def test_invisible_characters_are_spelled_out():
    assert visible("a b\t\u200b\u00a0·\n中") == "a·b→\\u{200b}\\u{a0}\\u{b7}↵中"


def test_an_answer_cannot_drive_the_terminal():
    printed = io.StringIO()
    print_run(run_of(Result(backend="a", status="ok", text="[red]x[/red]\x1b[2J")), Console(file=printed))
    assert "[red]x[/red]\\x1b[2J" in printed.getvalue()
