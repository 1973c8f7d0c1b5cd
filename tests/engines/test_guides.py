"""The guides' own commands, on real llama.cpp.

The toy and its pictures take the place of SmolVLM and the signs, and one build takes the place of both.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.async_api import expect

from examples import draw_cases
from tests.docs.guides import Shell, steps_of
from tests.engines.support import environments
from tests.support.paths import ROOT
from tests.support.server import free_port
from tests.support.team import log_in
from tests.support.toy import picture, sideways_jpeg, toy_folder
from tests.ui.review.test_page import press_and_move_on

pytestmark = pytest.mark.slow
TOYS_QUESTION = "Describe the image."


def make_demo(demo):
    """What examples/make_demo.sh and the first start of each build would download."""
    draw_cases.main(demo)
    for name, colour in zip(draw_cases.SIGNS, ("green", "blue"), strict=True):
        picture(colour).save(demo / name)
    (demo / "photo.jpg").write_bytes(sideways_jpeg(picture()))
    cases = demo / "cases.csv"
    cases.write_text(cases.read_text("utf-8").replace(draw_cases.QUESTION, TOYS_QUESTION), "utf-8")
    toy = shutil.copytree(toy_folder(), demo / "toy")
    writer = ROOT / "tests" / "engines" / "support" / "toy_as_gguf.py"
    subprocess.run([environments.python("gguf"), "-P", writer, toy, toy], check=True)
    (demo / "smolvlm").symlink_to(toy)
    installed = Path(environments.conda_program("llama-cpp", "llama-server")).parents[1]
    for build in (8646, 9222):
        (demo / f"llama.cpp-{build}").symlink_to(installed)


class Reader:
    def __init__(self, shell, folder):
        self.shell, self.folder, self.outputs = shell, folder, []
        self.ports = {port: str(free_port()) for port in ("8080", "8081", "7860")}
        self.swaps = self.ports | {"examples/make_demo.sh": "true", draw_cases.QUESTION: TOYS_QUESTION}
        script = shutil.copytree(ROOT / "examples", folder / "examples") / "llama.sh"
        script.write_text(script.read_text("utf-8").replace("8080", self.ports["8080"]), "utf-8")

    def follow(self, steps, telling):
        """Each `telling` phrase must be in the guide, and really be printed wherever the guide shows it."""
        assert [phrase for phrase in telling if not any(phrase in step.shown for step in steps)] == []
        for step in steps:
            command = self._swapped(step.command)
            if command.endswith("&"):
                code, output = self.shell.start(command, ready=self._swapped(step.shown.strip()))
            else:
                code, output = self.shell.run(command)
            assert code == step.exit_code, f"{command}\n{output}"
            unwrapped = " ".join(output.split())
            assert [one for one in telling if one in step.shown and one not in unwrapped] == [], output
            for kind, name in re.findall(r"^(Run|Batch) (\w{16})", output, re.MULTILINE):
                self.swaps[f"{kind.upper()}_ID"] = name
            self.outputs.append(output)

    def _swapped(self, text):
        return re.sub("|".join(map(re.escape, self.swaps)), lambda found: self.swaps[found[0]], text)


@pytest.fixture
def reader(tmp_path):
    make_demo(tmp_path / "demo")
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "VLMDIFF_HOME": str(tmp_path / "home"),
        "LLAMA_ARG_THREADS": "1",
        "LLAMA_ARG_IMAGE_MIN_TOKENS": "4",
        "LLAMA_ARG_IMAGE_MAX_TOKENS": "6",
    }
    with Shell(tmp_path, env) as shell:
        yield Reader(shell, tmp_path)


def test_my_server_answers_differently(reader):
    reader.swaps["--chat-template-file demo/template.jinja"] = (
        "--chat-template-file demo/toy/chat_template.jinja"
    )
    telling = [
        "[proven] image_pixels: llama.cpp ignored the photo's EXIF rotation.",
        "Fix (checked): Send both",
    ]
    reader.follow(steps := steps_of("docs/answers-differently.md"), telling)
    runs = [out for step, out in zip(steps, reader.outputs, strict=True) if "vlmdiff run" in step.command]
    assert ["EXIF" in output for output in runs] == [True, False]
    assert "EXIF" in (reader.folder / "demo" / "report.html").read_text("utf-8")


def test_check_an_upgrade(reader):
    reader.swaps["start 9222 smolvlm"] = "start 9222 smolvlm --rope-freq-base 100"
    telling = [
        "Wrote demo/smolvlm.golden: 3 cases",
        "Wrote demo/accepted.toml",
        "Accepted (",
        "Not accepted:",
    ]
    reader.follow(steps_of("docs/upgrade.md"), [*telling, "Its logprobs have moved"])


def test_it_goes_wrong_under_load(reader):
    telling = ["server agrees with itself", "server is steady alone, and differs in", "proxy or gateway"]
    reader.follow(steps_of("docs/under-load.md"), telling)


async def test_have_annotators_review_a_batch(reader, browser):
    steps = steps_of("docs/annotators.md")
    served = 1 + next(place for place, step in enumerate(steps) if step.command.startswith("vlmdiff serve"))
    # The toy's own template gives no stray space, as SmolVLM's does, so one is added.
    template = (toy_folder() / "chat_template.jinja").read_text("utf-8")
    (reader.folder / "spaced.jinja").write_text("{{ ' ' }}" + template, "utf-8")
    reader.swaps["start 9222 smolvlm"] = "start 9222 smolvlm --chat-template-file spaced.jinja"
    reader.swaps["vlmdiff serve"] = f"vlmdiff serve --port {reader.ports['7860']}"
    reader.follow(steps[:served], ["3 of 3 cases", "Added ann (annotator)."])

    async def logged_in(name):
        tab = await (await browser.new_context()).new_page()
        tab.set_default_timeout(60_000)
        await tab.goto(f"http://127.0.0.1:{reader.ports['7860']}")
        await log_in(tab, name)
        return tab

    lead = await logged_in("lea")
    await lead.get_by_role("link", name="Batch", exact=True).click()
    await lead.get_by_role("link", name="cases.csv").click()
    await lead.locator("a.vd-button", has_text="Review").click()
    await lead.get_by_role("textbox", name="Name").first.fill("Signs")
    await lead.get_by_label("Reviews wanted for each run").fill("1")
    await lead.get_by_role("button", name="Make the queue").click()
    await expect(lead.get_by_role("link", name="Results")).to_be_visible()

    annotator = await logged_in("ann")
    await annotator.locator("a.vd-button", has_text="Review").click()
    await expect(annotator.locator(".review-card")).to_be_visible()
    runs = int(await annotator.locator("[data-voted] + [data-left]").inner_text())
    for _ in range(runs):
        await press_and_move_on(annotator, "1")
    await expect(annotator.get_by_text("You have finished this queue")).to_be_visible()
    await lead.get_by_role("link", name="Results").click()
    await expect(lead.get_by_text("Win rates")).to_be_visible()
    for tab in (lead, annotator):
        await tab.context.close()

    reader.follow(steps[served:], [])
    pairs = [json.loads(line) for line in (reader.folder / "demo" / "pairs.jsonl").read_bytes().splitlines()]
    assert len(pairs) == runs > 0
    assert all(pair["chosen"] != pair["rejected"] for pair in pairs)
