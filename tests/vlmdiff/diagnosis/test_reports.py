import json
import re
import subprocess
import sys

from markdown_it import MarkdownIt

from tests.support.altered import default_system
from tests.support.requests import ask
from tests.support.toy import picture, saved
from ui.report.documents import html_report, markdown_report
from ui.report.scripts import reproduction_script
from vlmdiff.runs import privacy
from vlmdiff.runs.runner import Runner
from vlmdiff.schema.request import Column
from vlmdiff.transforms.overrides import Overrides

RED = saved(picture("red"))
MARKUP = "<script>alert(1)</script> ``` ![x](http://example.invalid/x) @someone # ENGINE \"\"\" '''"


async def test_a_private_report_holds_nothing_that_the_conversation_could_be_rebuilt_from(
    diagnosed, engine, store
):
    secret = "Zebedee"
    scene = ask(RED, f"Describe {secret}.", stop=[secret], max_tokens=12)
    run = await diagnosed(scene, prod=engine(default_system(f"{secret} says"), Overrides(images=("bgr",))))
    blobs = store.blobs(run.blob_names())
    assert secret in html_report(run, blobs, False)
    bare = privacy.private(run).model_dump_json()
    for text in (html_report(run, blobs, True), markdown_report(run, True), bare):
        assert "chat" in text
        assert not [
            word for word in (secret, "base64", "data-id=", *blobs, run.results[0].text) if word in text
        ]
    assert not [
        r for r in json.loads(bare)["results"] if r["token_ids"] or r["prompt_token_ids"] or r["logprobs"]
    ]


async def test_a_report_stands_alone_and_shows_markup_as_text(diagnosed, engine, store):
    run = await diagnosed(ask(RED, MARKUP, max_tokens=4), "replay", prod=engine(default_system(MARKUP)))
    page = html_report(run, store.blobs(run.blob_names()), False)
    assert "<script" not in page
    assert {link.partition(":")[0] for link in re.findall(r'(?:src|href)="(?!#)([^"]*)', page)} == {"data"}
    shown = MarkdownIt().enable("table").render(markdown_report(run, False))
    assert not re.search("<script|<img|<a ", shown)
    assert "&lt;script&gt;alert(1)" in shown


async def test_the_script_reproduces_a_columns_answer_without_vlmdiff(workers, store, tmp_path):
    column = Column(name="bgr", backend="float32", planted=Overrides(images=("bgr",)))
    history = [("user", (RED, MARKUP)), ("assistant", "Yes.")]
    runner = Runner(workers, store)
    run = await runner.finished(
        (
            await runner.start(*ask("Describe the image.", history=history, columns=(column,), max_tokens=12))
        ).id
    )
    script = tmp_path / "reproduce.py"
    script.write_text(reproduction_script(run, "bgr", store.blobs(run.blob_names())), "utf-8")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert done.stdout == run.results[0].text + "\n"
    assert "import vlmdiff" not in script.read_text("utf-8")
