"""Tools, template and processor options, new roles and videos, as a request gives them."""

import base64
import io

import pytest
from PIL import Image

from tests.support.clips import clip
from tests.support.talking_toy import TOOLS
from tests.support.toy import picture, saved
from vlmdiff.errors import InputError
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.inputs.limits import Limits
from vlmdiff.inputs.media import mime_of, preview, read_media
from vlmdiff.inputs.openai_format import parse_body, write_body
from vlmdiff.inputs.options import enforce_image_size
from vlmdiff.inputs.pasted import load_request

HELLO = [{"role": "user", "content": "Hi"}]


def test_a_whole_request_is_written_as_it_was_read():
    call = {"id": "1", "type": "function", "function": {"name": "mark", "arguments": '{"place":  "é"}'}}
    video = {"url": f"data:video/mp4;base64,{base64.b64encode(clip()).decode()}"}
    given = {
        "messages": [
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "name": "ann", "content": [{"type": "video_url", "video_url": video}]},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": "left"},
        ],
        "tools": list(TOOLS),
        "tool_choice": "required",
        "chat_template_kwargs": {"enable_thinking": False},
        "mm_processor_kwargs": {"max_pixels": 3136},
        "logit_bias": {"7": -100},
        "n": 2,
    }
    body = parse_body(given | {"seed": -1}, Limits())
    written = write_body(body.conversation, body.decoding, body.blobs, "m")
    assert {name: written[name] for name in given} == given
    assert (written["seed"], body.notes) == (0, ())


@pytest.mark.parametrize(
    "code",
    [
        "base = {'messages': []}\ncreate(**base, seed=7)",
        "base = {'messages': [], 'seed': 1}\npost(json={**base, 'seed': 7})",
        "post(json={'messages': []} | {'seed': 7})",
    ],
)
def test_pasted_python_keeps_the_settings_that_it_merges_in(code):
    assert load_request(code.encode()) == {"messages": [], "seed": 7}


def test_unused_fields_stay_out_of_the_json():
    assert not {"tools", "n", "logit_bias"} & Decoding().model_dump().keys()


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        ({"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "cannot name a template"),
        ({"mm_processor_kwargs": {"images_kwargs": {"cache_dir": "x"}}}, "could name a path"),
        ({"mm_processor_kwargs": {"anything": "/etc/hosts"}}, "could name a path"),
        ({"mm_processor_kwargs": {"trust_remote_code": True}}, "could name a path"),
        ({"tools": [{"name": "mark"}]}, "must look like"),
        ({"logit_bias": {"red": 1}}, "logit_bias"),
        ({"tool_choice": "any"}, "must be auto, none, required"),
        ({"n": 1000}, "n: "),
    ],
)
def test_a_bad_field_is_refused_with_the_cause(field, cause):
    with pytest.raises(InputError, match=cause):
        parse_body({"messages": HELLO} | field, Limits())


def test_processor_options_cannot_enlarge_an_image_past_the_limit():
    enforce_image_size({"max_pixels": 10**12}, Limits())
    with pytest.raises(InputError, match=r"limits\.image_megapixels"):
        enforce_image_size({"size": {"height": 50_000, "width": 50_000}}, Limits())


@pytest.mark.parametrize("kind", ["mp4", "mov", "matroska", "webm", "avi"])
def test_a_video_is_described_and_kept_as_it_is(kind):
    data = clip(10, kind, fps=5)
    part, blobs = read_media(data, "", Limits())
    assert (part.type, part.frames, part.fps, part.width) == ("video", 10, 5, 112)
    assert (blobs, mime_of(data)) == ({part.sha256: data}, part.mime)
    assert Image.open(io.BytesIO(preview(data, 90))).size == (90, 90)


@pytest.mark.parametrize("kind", ["AVIF", "HEIF", "GIF"])
def test_an_image_in_a_videos_container_stays_an_image(kind):
    assert read_media(saved(picture(), kind), "", Limits())[0].type == "image"


@pytest.mark.parametrize(
    ("data", "limits", "cause"),
    [
        (b"", {}, "empty"),
        (clip()[:900], {}, "cut short"),
        ((whole := clip(60, "matroska"))[: len(whole) // 2], {}, "of its 15.0 seconds"),
        (b"ffconcat version 1.0\nfile other.mp4\n", {}, "not a video"),
        (clip(), {"video_megapixels": 0.05}, r"limits\.video_megapixels"),
        (clip(), {"image_megabytes": 0.0001}, r"limits\.image_megabytes"),
    ],
    ids=range(6),
)
def test_a_bad_video_is_refused_with_the_cause(data, limits, cause):
    with pytest.raises(InputError, match=cause):
        read_media(data, "clip.mp4", Limits(**limits))
