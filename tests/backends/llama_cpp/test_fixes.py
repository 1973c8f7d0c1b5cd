"""A fix names only what this build has, and a template that is written out gives the model's own prompt."""

import json

import jinja2.sandbox
import pytest

from backends.llama_cpp import fixes, template
from backends.turns import turns_of
from backends.vocabulary import ModelVocabulary
from tests.backends.chat.scripted import Scripted, hello
from tests.support.paths import ROOT
from ui.i18n import translated
from ui.i18n.language import speaking
from vlmdiff.diagnosis.explain.remedies import in_words

TOY = ROOT / "tests/support/toy_model"
PARTS = "{% for p in m.content %}{{ p.text if p.type == 'text' else IMAGE }}{% endfor %}"
SMOLVLM = (
    "<s>{% for m in messages %}{{ m.role | capitalize }}{{ ':' if m.content[0].type == 'image' else ': ' }}"
    f"{PARTS.replace('IMAGE', repr('<image>'))}<end>\n"
    "{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)
WITH_A_DEFAULT_SYSTEM = (
    "{% if messages[0].role != 'system' %}<s>system\nBe \"kind\".<end>\n{% endif %}"
    "{% for m in messages %}<s>{{ m.role }}\n"
    + PARTS.replace("IMAGE", repr("<image>\n"))
    + "<end>\n{% endfor %}{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
IMAGES_FIRST = SMOLVLM.replace("in m.content", "in m.content | sort(attribute='type')")


def model(folder, chat_template, model_type="other"):
    (folder / "tokenizer.json").write_bytes((TOY / "tokenizer.json").read_bytes())
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    (folder / "chat_template.jinja").write_text(chat_template)
    return ModelVocabulary(str(folder), None)


def rendered(source, turns):
    jinja = jinja2.sandbox.SandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    messages = [{"role": role, "content": content} for role, content in turns]
    return jinja.from_string(source).render(messages=messages, add_generation_prompt=True)


@pytest.mark.parametrize("own", [SMOLVLM, WITH_A_DEFAULT_SYSTEM], ids=["SmolVLM's", "a default system"])
@pytest.mark.parametrize("between", ["\n", ""], ids=["old builds", "new builds"])
@pytest.mark.parametrize("first", [[], [("system", ["Be brief."])]], ids=["no system", "system"])
def test_a_written_template_gives_the_models_own_prompt(tmp_path, own, between, first):
    turns = [*first, ("user", [None, "Who?"]), ("assistant", ["A cat."]), ("user", ["And", None, None, "?"])]
    as_parts = [
        (role, [{"type": "text", "text": text} if text else {"type": "image"} for text in parts])
        for role, parts in turns
    ]
    as_strings = [(role, between.join(text or "<__media__>" for text in parts)) for role, parts in turns]
    written = template.written(turns_of(model(tmp_path, own)), bool(between))
    assert "\n" not in written
    assert rendered(written, as_strings).replace("<__media__>", "<image>") == rendered(own, as_parts)


def test_no_template_is_written_for_one_that_moves_parts(tmp_path):
    assert turns_of(model(tmp_path, IMAGES_FIRST)) is None


def test_the_fix_ends_with_the_template_in_both_languages(tmp_path):
    remedy = fixes.for_server(fixes.Build(uses_chatml=True), model(tmp_path, SMOLVLM))["chat_template"]
    said = in_words([remedy, "Set temperature to 0."])
    assert "cannot parse" in said and "`--jinja --chat-template-file FILE`" in said
    assert said.endswith(remedy.template) and speaking("zh-CN")(translated)(said).endswith(remedy.template)


@pytest.mark.parametrize(("props", "named"), [({"total_slots": 1}, False), ({"model_alias": "m"}, True)])
async def test_flags_for_an_images_size_are_named_only_for_a_build_that_has_them(props, named):
    server = Scripted(hello, "llama.cpp", {"/props": props})
    await server.answer()
    assert ("--image-min-tokens" in in_words([server.backend.capabilities.fixes["image_size"]])) == named


def test_only_a_build_that_makes_no_tiles_is_to_be_upgraded(tmp_path):
    smolvlm = model(tmp_path, SMOLVLM, "idefics3")
    old, new = (fixes.for_server(fixes.Build(sizes_images=has), smolvlm) for has in (False, True))
    assert old["size_step:not_tiled"].release == "b6999" and "size_step:not_tiled" not in new
