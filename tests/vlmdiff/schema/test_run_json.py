import json

import pytest

from tests.support.stored_runs import finished_run
from vlmdiff import long_json
from vlmdiff.schema.run_json import read_result, result_json, run_json
from vlmdiff.schema.trace import Step


@pytest.mark.parametrize("count", [0, 3, 4001])
def test_a_run_written_in_parts_is_the_same_bytes_and_reads_back(count):
    run, _ = finished_run("?", answers={"hf": '"logprobs":[] 猫', "prod": "b"})
    steps = tuple(Step(at, -1 / (at + 3), ((at, -1e-9), (-1, -9999.0))) for at in range(count))
    first = run.results[0].replace(logprobs=steps, pieces={4: "a"}, raw_request={"logprobs": [], "t": 0.5})
    decoding = run.request.decoding.replace(json_schema={"results": []})
    run = run.replace(results=(first, run.results[1]), request=run.request.replace(decoding=decoding))
    assert run_json(run) == run.model_dump_json().encode()
    assert read_result(result_json(first)) == first


def test_long_lists_are_written_and_read_as_json_does():
    fields = {"ids": list(range(4001)), "none": [], "text": "猫\n", "nested": {"a": [0.1]}}
    assert json.loads(long_json.dumps(fields)) == fields
    for text in (long_json.dumps(fields).decode(), json.dumps(fields, indent=1)):
        assert long_json.loads(text, ids=str, none=str) == fields | {
            "ids": tuple(map(str, range(4001))),
            "none": (),
        }


@pytest.mark.parametrize("text", ["", "<html>", "[1]", '{"ids": [1, 2', '{"ids": [1]', '{"ids": [1,, 2]}'])
def test_a_line_that_is_cut_or_no_object_is_refused(text):
    with pytest.raises(json.JSONDecodeError):
        long_json.loads(text, ids=str)
