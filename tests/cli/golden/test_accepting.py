import json
import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import ImageOps

from benchmarks.bug_reports.faults.images import BlueFirst
from benchmarks.bug_reports.own_engine.server import serving
from tests.cli.golden.conftest import Server
from tests.support.toy import picture


def changes(ended):
    return {one["change"] for one in ended.json["accepted"]["unaccepted"]}


def states(ended):
    return {one["state"] for one in ended.json["accepted"]["differences"]}


def test_an_accepted_difference_passes_through_noise_in_every_report(team):
    team.record()
    assert team.accept(Server(turns=1)).code == 0
    ended = team.gate(Server(turns=1), "--json", "--junit", "a.xml", "--markdown", "a.md")
    assert (ended.code, states(ended), ended.json["accepted"]["cases"]) == (0, {"as accepted"}, 1)
    assert not ElementTree.parse("a.xml").findall(".//failure")
    assert Path("a.md").read_text().startswith("## vlmdiff check passed")
    assert team.run_of(ended.json)["verdict"] == "mismatch"
    assert team.vlmdiff("batch", ended.json["id"], "--accept", "accepted.toml").out.count("1 accepted") == 1


def test_the_file_holds_no_prompt_or_answer(team):
    team.record()
    team.accept(Server(turns=1))
    written = Path("accepted.toml").read_text()
    assert len(written) < 2000 and "What is it" not in written and str(Path.cwd()) not in written


@pytest.mark.parametrize(
    ("accepted", "now", "change"),
    [
        ({"turns": 1}, {"turns": 3}, "logprobs"),
        ({"turns": 1}, {"turns": 1, "system": 5}, "prompt"),
        ({"system": 5}, {"system": 5, "turns": 1}, "logprobs"),
        ({"system": 5}, {"system": 6}, "prompt"),
        ({"shift": 0.5}, {"shift": 0.9}, "logprobs"),
        ({"turns": 1}, {"turns": 1, "wrong_from": 12}, "logprobs"),
    ],
)
def test_a_second_fault_or_a_larger_one_fails(team, accepted, now, change):
    team.record()
    team.accept(Server(**accepted))
    ended = team.gate(Server(**now), "--json")
    assert ended.code == 1 and change in changes(ended)


def test_a_difference_that_has_gone_is_reported(team):
    team.record()
    team.accept(Server(turns=1))
    ended = team.gate(Server(noise=0))
    assert ended.code == 0 and "Gone, so accept this batch" in ended.out


def test_once_one_of_two_has_gone_the_other_is_in_doubt(team):
    team.record(Server(noise=0, prompt="User:"))
    found = team.check(Server(turns=1, prompt="User: "), "--json", experiments=True).json
    team.vlmdiff("accept", found["id"], "-o", "accepted.toml")
    ended = team.gate(Server(turns=3, prompt="User:"), "--json")
    assert (ended.code, changes(ended), states(ended)) == (3, {"partly_gone"}, {"gone", "changed"})


def test_a_fault_in_place_of_all_that_was_accepted_is_a_mismatch(team):
    team.record()
    team.accept(Server(system=5))
    ended = team.gate(Server(turns=1), "--json", "--junit", "a.xml")
    assert (ended.code, changes(ended), states(ended)) == (1, {"replaced"}, {"gone"})
    assert len(ElementTree.parse("a.xml").findall(".//failure")) == 1


@dataclass
class TiedOnOne(Server):
    def answer(self, body, batched=False):
        tie_at = 0 if "Say 0." in json.dumps(body) else None
        return Server(noise=0, system=5, tie_at=tie_at, takes=self.takes).answer(body, batched)


@pytest.mark.parametrize(("cases", "code"), [(4, 3), (5, 0)])
def test_a_rare_near_tie_at_the_start_does_not_hold_up_the_gate(team, cases, code):
    Path("cases.jsonl").write_text("\n".join(json.dumps({"prompt": f"Say {n}."}) for n in range(cases)))
    team.record()
    team.accept(TiedOnOne())
    assert team.gate(TiedOnOne(takes=1)).code == code


def noted(team):
    found = team.check(Server(turns=1), "--json", experiments=True).json
    team.vlmdiff("accept", found["id"], "-o", "accepted.toml")
    file = Path("accepted.toml")
    file.write_text(file.read_text().replace('note = ""', 'note = "ticket 12"'))


def accept_again(team, server):
    ended = team.check(server, "--accept", "accepted.toml", "--json", experiments=True)
    return team.vlmdiff("accept", ended.json["id"], "-o", "accepted.toml", "--json").json


def test_accepting_a_check_that_passed_keeps_the_causes_and_notes(team):
    team.record()
    noted(team)
    (kept,) = accept_again(team, Server(turns=1))["differences"]
    assert (kept["status"], kept["note"]) == ("proven", "ticket 12") and "mirror" in kept["summary"]


def test_a_note_that_is_dropped_is_shown(team):
    team.record()
    noted(team)
    written = accept_again(team, Server(noise=0))
    assert (written["differences"], [one["note"] for one in written["dropped"]]) == ([], ["ticket 12"])


@pytest.mark.parametrize(("name", "said"), [("a.golden", "not an accept"), ("merged.toml", "merge conflict")])
def test_only_an_accept_file_that_can_be_read_is_written_over(team, name, said):
    team.record()
    Path("merged.toml").write_text('version = 1\n<<<<<<< HEAD\nnote = "a"\n=======\n>>>>>>> other\n')
    before = Path(name).read_bytes()
    ended = team.vlmdiff("accept", team.check(Server(turns=1), "--json").json["id"], "-o", name)
    assert (ended.code, Path(name).read_bytes()) == (2, before) and said in ended.err


@pytest.mark.parametrize(("now", "code"), [({"logprobs": False}, 3), ({"takes": 1}, 3), ({"context": 1}, 2)])
def test_what_could_not_be_seen_does_not_pass(team, now, code):
    team.record()
    team.accept(Server(noise=0, turns=1, tie_at=0))
    assert team.gate(Server(noise=0, turns=1, tie_at=0, **now)).code == code


def test_it_does_not_hold_for_other_cases(team):
    team.record()
    team.accept(Server(turns=1))
    Path("other.jsonl").write_text('{"prompt": "And this?", "image": "a.png"}')
    team.record(None, "other.jsonl")
    ended = team.gate(Server(turns=1), "--json")
    assert (ended.code, changes(ended), states(ended)) == (1, {"not_listed"}, {"not run"})


def test_an_accepted_cause_is_reported_where_it_spreads_to_another_case(team):
    team.record()
    team.accept(Server(system=5))
    Path("other.jsonl").write_text('{"prompt": "Say more."}')
    team.record(None, "other.jsonl")
    ended = team.gate(Server(system=5), "--json")
    assert (ended.code, [cause["cause"] for cause in ended.json["causes"]]) == (1, ["chat_template"])


def test_it_does_not_hold_against_another_model(team):
    team.record()
    team.accept(Server(turns=1))
    team.record(Server(noise=0, turns=2))
    ended = team.gate(Server(turns=1), "--json")
    assert (ended.code, changes(ended)) == (1, {"reference"})


def test_a_difference_that_is_deleted_from_the_file_fails_again(team):
    team.record()
    team.accept(Server(turns=1))
    file = Path("accepted.toml")
    file.write_text(re.sub(r"(?s)\n\[\[difference\]\].*?\n\n", "\n", file.read_text()))
    ended = team.gate(Server(turns=1), "--json")
    assert (ended.code, changes(ended)) == (1, {"withdrawn"})


def test_a_note_outlasts_windows_and_a_new_accept(team):
    team.record()
    team.accept(Server(turns=1))
    file = Path("accepted.toml")
    noted = file.read_text().replace('note = ""', 'note = "已知"')
    file.write_text(noted, "utf-8-sig", newline="\r\n")
    assert team.gate(Server(turns=1)).code == 0
    team.accept(Server(turns=1))
    assert 'note = "已知"' in file.read_text("utf-8")


def test_a_case_that_is_left_out_is_named(team):
    team.record()
    batch = team.check(Server(system=3, context=20), "--json").json  # too small for the image's case
    ended = team.vlmdiff("accept", batch["id"], "-o", "accepted.toml")
    assert "will not pass: an error is never accepted.\n  line 1\n" in ended.out


def test_a_batch_that_saw_nothing_cannot_be_accepted(team):
    team.record()
    batch = team.check(Server(noise=0, logprobs=False), "--json").json
    ended = team.vlmdiff("accept", batch["id"], "-o", "accepted.toml")
    assert ended.code == 2 and "could not see" in ended.err and not Path("accepted.toml").exists()


@pytest.mark.parametrize(
    ("text", "said"),
    [("", "not an accept file"), ("{", "not an accept file"), ("version = 2", "Upgrade vlmdiff")],
)
def test_another_file_is_refused_before_any_request(team, text, said):
    team.record()
    Path("accepted.toml").write_text(text)
    ended = team.gate(server := Server())
    assert (ended.code, server.bodies) == (2, []) and said in ended.err


class BlueFirstAndMirrored(BlueFirst):
    def load(self, image):
        return ImageOps.mirror(super().load(image))


def test_with_a_live_reference_a_second_fault_in_the_pixels_fails(team, toy):
    picture().save("a.png")
    Path("cases.jsonl").write_text('{"prompt": "Describe the image.", "image": "a.png"}')

    def check(engine, *flags):
        with serving(engine("float32"), "plain", "") as url:
            return team.vlmdiff(
                "check", "cases.jsonl", "--model", str(toy), "--server", url, "--json", *flags
            )

    found = check(BlueFirst).json
    assert team.vlmdiff("accept", found["id"], "-o", "accepted.toml").out.count("red and blue") == 1
    assert check(BlueFirst, "--accept", "accepted.toml").code == 0
    ended = check(BlueFirstAndMirrored, "--accept", "accepted.toml", "--representatives", "0")
    assert (ended.code, changes(ended)) == (1, {"logprobs"})
