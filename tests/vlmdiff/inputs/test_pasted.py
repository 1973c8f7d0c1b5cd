import json
import re
import shlex
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vlmdiff.errors import InputError
from vlmdiff.inputs.pasted import load_request

BODY = {
    "messages": [{"role": "user", "content": 'It\'s "$HOME" ^ 5% `ls`!\n\\ 你好 🙂'}],
    "top_k": -1,
    "skip_special_tokens": False,
}
JSON = json.dumps(BODY, ensure_ascii=False)
URL = "https://host.invalid/v1/chat/completions"


def chrome_bash(text):
    return "$'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("!", "\\u0021") + "'"


def chrome_cmd(text):
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    return '^"' + re.sub(r"[^a-zA-Z0-9\s_\-:=+~'/.,?;()*`]", r"^\g<0>", text).replace("\n", "^\n\n") + '^"'


def double_quoted(text):
    return '"' + re.sub(r'[\\"$`]', r"\\\g<0>", text) + '"'


FORMS = {
    "json": JSON,
    "docs": f'curl {URL} \\\n  -H "Authorization: Bearer $KEY" \\ \n  -d {shlex.quote(JSON)} | jq .',
    "after a prompt": f"export KEY=sk-1\n$ curl -X POST {URL} --json={shlex.quote(JSON)}",
    "joined flags": f"curl {URL} -sd{shlex.quote(JSON)}\n# It's done",
    "double quotes": f"curl.exe {URL} ^\n --data {double_quoted(JSON)}",
    "chrome": f"curl '{URL}' \\\n  -b 'id=1; x=$2' \\\n  --data-raw {chrome_bash(JSON)} \\\n  --compressed",
    "chrome for cmd": f"curl {chrome_cmd(URL)} ^\n  --data-raw {chrome_cmd(json.dumps(BODY, indent=1))}",
    "here-document": f"curl {URL} --data-binary @- <<'EOF' | jq\n{JSON}\nEOF\necho done",
    "fenced": f"```bash\ncurl {URL} -d {shlex.quote(JSON)}\n```\n",
    "fenced json": f"```json\n{JSON}\n```",
    "dict": repr(BODY),
    "trailing comma": json.dumps(BODY)[:-1] + ",}",
    "indented": f"    body = {BODY!r}\n    requests.post('{URL}', json=body, headers={{'Key': key}})",
    "client": f"""
from openai import OpenAI
client = OpenAI(api_key="sk-1", base_url="{URL}")
question = {BODY["messages"][0]["content"]!r}
options = dict(top_k=-1)
answer = await client.chat.completions.create(
    model=client.models.list().data[0].id, messages=[{{"role": "user", "content": f"{{question}}"}}],
    skip_special_tokens=False, extra_headers={{"Key": "sk-1"}}, **options)
""",
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-16")])
def test_each_form_gives_the_body_and_nothing_else(form, newline, encoding):
    assert load_request(FORMS[form].replace("\n", newline).encode(encoding)) == BODY


@pytest.mark.parametrize("text", ["{}", "messages = {}"])
def test_messages_alone_are_a_request(text):
    assert load_request(text.format(BODY["messages"]).encode()) == {"messages": BODY["messages"]}


@pytest.mark.parametrize(
    "form",
    [
        """curl x -d '{"messages": [{"content": [{"image_url": {"url": "'"$(touch ran)"'"}}]}]}'""",
        """curl x -d @- <<E\n{"model": "$M","""
        """ "messages": [{"content": [{"image_url": {"url": "`touch ran`"}}]}]}\nE""",
        """{"messages": [{"content": [{"image_url": {"url": f"data:,{open('ran', 'w')}"}}]}]}""",
    ],
)
def test_nothing_is_run_and_a_computed_image_is_left_to_be_attached(form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_request(form.encode()) == {"messages": [{"content": [{"image_url": {"url": ""}}]}]}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("write", [repr, lambda body: f"curl x -d {double_quoted(json.dumps(body))}"])
def test_an_embedded_image_of_megabytes_comes_through(write):
    body = {"messages": [{"content": [{"image_url": {"url": "data:image/png;base64," + "a+/9" * 10**6}}]}]}
    assert load_request(write(body).encode()) == body


MESSAGES = [{"role": "user", "content": "Hi"}]
OFFLINE = {
    "llm.chat(messages, SamplingParams(temperature=0.7, max_tokens=9))": {
        "temperature": 0.7,
        "max_tokens": 9,
    },
    "p = vllm.SamplingParams(top_k=3)\nllm.chat(messages=messages, sampling_params=p, use_tqdm=False)": {
        "top_k": 3
    },
    "chat = [{'role': 'user', 'content': 'Hi'}]\nllm.chat(chat, chat_template_kwargs={'a': 1})": {
        "chat_template_kwargs": {"a": 1}
    },
    "pipe(messages, gen_config=GenerationConfig(do_sample=True, temperature=0.5, random_seed=4))": {
        "temperature": 0.5,
        "seed": 4,
    },
    "model.generate(**inputs, max_new_tokens=9, do_sample=False, temperature=0.7, streamer=streamer)": {
        "max_tokens": 9,
        "temperature": 0,
    },
    "c = GenerationConfig(top_k=3, max_new_tokens=5)\nm.generate(x, generation_config=c, max_new_tokens=9)": {
        "top_k": 3,
        "max_tokens": 9,
    },
    "model.generate(**inputs, do_sample=True)": {"do_sample": True},
    "engine.infer([InferRequest(messages=messages)], RequestConfig(max_tokens=9))": {"max_tokens": 9},
    "model.chat(tokenizer, messages)": {},
    "model.generate(x, max_new_tokens=9)\ncreate(messages=messages, seed=1)": {"seed": 1},
}


@pytest.mark.parametrize("code", OFFLINE)
def test_settings_that_stand_apart_from_the_messages_are_read(code):
    assert load_request(f"messages = {MESSAGES}\n{code}".encode()) == {"messages": MESSAGES} | OFFLINE[code]


REFUSED = {
    "more than one set of decoding settings": "messages = []\nSamplingParams(n=1)\nSamplingParams(n=2)",
    "SamplingParams comes from a variable": "p = SamplingParams()\np.seed = SECRET\nllm.chat([], p)",
    "GenerationConfig comes from a variable": "messages = []\nc = GenerationConfig()\nc.top_k = SECRET",
    "max_tokens comes from a variable": "messages = []\nmodel.generate(max_new_tokens=SECRET)",
    "line 1, column 15": '{"messages": [',
    "not valid JSON: a key in double quotes": '{"messages": [], "stop": "\\/",}',
    "is empty": " \n",
    "never closed": "curl x -H 'Key: SECRET' -d '{",
    "no bodies": "curl x -H 'Key: SECRET'\n -d '{}'",
    "2 curl commands": "curl x -d '{}' ;\ncurl y -d '{}'",
    "in a file or a variable": "curl x -d @SECRET.json",
    "uses a shell variable": """curl x -d '{"seed": '$SECRET'}'""",
    "messages[0].content comes from a variable": "create(messages=[{'content': SECRET}])",
    "messages comes from a variable": "m = []\nm.append(SECRET)\ncreate(messages=m)",
    "the body comes from a variable": "body = {'messages': []}\nbody['seed'] = 1",
    "holds 2 requests": "a(messages=[])\nb(messages=[])",
    "holds no requests": "SECRET",
    "nor valid Python": "Describe this SECRET image",
    "the limit for Python is 300,000": "x = [" + "1," * 200_000 + "]",
    "repeats its variables": "".join(f"a{n + 1} = [a{n}, a{n}]\n" for n in range(40)) + "f(messages=a40)",
    "nested too deeply": "a = [a]\nf(messages=a)",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_read_is_refused_with_its_cause_and_never_quoted(cause):
    with pytest.raises(InputError, match=re.escape(cause)) as refused:
        load_request(REFUSED[cause].encode())
    assert "SECRET" not in str(refused.value)


@given(
    st.sampled_from(list(FORMS.values())), st.integers(0, 400), st.text("\\'\"$`^(){}<\n\0x@-", max_size=4)
)
@pytest.mark.filterwarnings("ignore:invalid escape")
def test_a_damaged_paste_is_read_or_refused(form, at, damage):
    with suppress(InputError):
        assert isinstance(load_request((form[:at] + damage + form[at + 1 :]).encode()), dict)
