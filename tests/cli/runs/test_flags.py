import json
import re

import pytest

from cli.decoding_flags import FLAGS
from cli.main import main
from cli.runs.compare import stored
from cli.runs.progress import Lines
from tests.support.toy import picture, saved
from vlmdiff.inputs.decoding import Decoding


@pytest.fixture
def vlmdiff(app, toy, tmp_path, monkeypatch, capfd):
    """In a folder with no config. The reference is the running app's, which has the same name and model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VLMDIFF_HOME", app.env["VLMDIFF_HOME"])
    (tmp_path / "red.png").write_bytes(saved(picture("red")))

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([*arguments, "--model", str(toy), "--json"])
        return stopped.value.code, *capfd.readouterr()

    return run


def test_one_command_compares_a_server_on_a_pasted_curl_command(vlmdiff, toy_servers, tmp_path):
    (tmp_path / "request.sh").write_text("""curl http://SECRET.invalid -H 'Authorization: Bearer SECRET' -d '{
      "top_p": 0.5, "seed": 3, "messages": [{"role": "user", "content": [
        {"type": "image_url", "image_url": {"url": "https://images.invalid/cat.png?key=SECRET"}},
        {"type": "text", "text": "Describe the image."}]}]}'""")
    code, out, err = vlmdiff(
        *("run", "--request", "request.sh", "--image", "red.png", "--seed", "7", "--stop", " square"),
        *("--server", f"prod={toy_servers.good}/v1/", "--set", "backends.prod.dtype=float32"),
    )
    run = json.loads(out)
    assert (code, run["verdict"], run["reference"]) == (0, "identical", "hf")
    prod = run["results"][1]
    assert (prod["backend"], prod["engine"]["dtype"], prod["text"]) == ("prod", "float32", "A red")
    assert [prod["raw_request"][name] for name in ("top_p", "seed", "stop")] == [0.5, 7, [" square"]]
    assert "SECRET" not in out + err
    assert re.match(r"\[\d+ s\] hf: ", err)


def test_check_takes_a_server_and_decoding_flags(vlmdiff, toy_servers, tmp_path):
    (tmp_path / "cases.csv").write_text("image,prompt\nred.png,Describe the image.\n")
    code, out, err = vlmdiff("check", "cases.csv", "--server", toy_servers.good, "--stop", " square")
    assert (code, "of 1 cases" in err) == (0, True)
    (case,) = json.loads(out)["cases"]
    assert [result.text for result in stored(None, case["run_id"])[0].results] == ["A red", "A red"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--top-p", "2"], "top_p"),
        (["--max-tokens", "0"], "max_tokens"),
        (["--chat-template-kwargs", '{"chat_template": "x"}'], "cannot name a template"),
        (["--json-schema", "{"], "--json-schema is not valid JSON"),
        (["--json-schema", "none.json"], "cannot read none.json"),
    ],
)
def test_a_bad_setting_is_refused_by_name(vlmdiff, flags, cause):
    code, out, err = vlmdiff("run", "--prompt", "?", *flags)
    assert (code, out, cause in err) == (2, "", True)


def test_every_setting_has_a_flag(vlmdiff, toy_servers, tmp_path):
    tool = {"type": "function", "function": {"name": "look"}}
    (tmp_path / "tools.json").write_text(json.dumps([tool]))
    flags = "--tools tools.json --tool-choice none --n 2 --stop-token-ids 5,6 --no-skip-special-tokens"
    flags += ' --logit-bias {"7":-1} --max-tokens 1 --backend server'
    _, out, _ = vlmdiff("run", "--prompt", "?", "--server", toy_servers.good, *flags.split())
    asked = {"tools": [tool], "tool_choice": "none", "n": 2, "logit_bias": {"7": -1}}
    asked |= {"stop_token_ids": [5, 6], "skip_special_tokens": False}
    assert {name: json.loads(out)["request"]["decoding"][name] for name in asked} == asked
    assert FLAGS.keys() == Decoding.model_fields.keys()


def test_redirected_progress_thins_out_and_never_falls_silent():
    now, lines = [0], []
    say = Lines(lines.append, clock=lambda: now[0])
    for now[0] in range(600):
        say(f"case {min(now[0], 300)}")
    seconds = [int(line[1:].split()[0]) for line in lines]
    assert (lines[0], len(lines) < 30, seconds[-1] >= 540) == ("[0 s] case 0", True, True)


def test_samples_asks_each_engine_again_and_too_many_are_refused(vlmdiff, toy_servers):
    asked = ("run", "--image", "red.png", "--prompt", "What colour is it?", "--server", toy_servers.good)
    results = json.loads(vlmdiff(*asked, "--samples", "3")[1])["results"]
    assert [(r["repeats"]["answers"], r["repeats"]["distinct"]) for r in results] == [(3, 1), (3, 1)]
    code, out, err = vlmdiff(*asked, "--samples", "101")
    assert (code, out) == (2, "") and "--samples must be a whole number from 1 to 100" in err
