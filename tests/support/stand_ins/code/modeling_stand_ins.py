"""Tiny models with the interfaces of four families that bring their own code. Checkpoints carry this file.

Each refuses, drops and overwrites what its family's published code does. docs/engines.md lists those habits.
"""

import jinja2
import numpy as np
import peft  # noqa: F401 - InternVL's code imports it, whether or not it is used
import torch
from PIL import Image
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedModel

SIDE, PATCH, IMAGE_TOKENS, LONGEST_PROMPT = 28, 14, 4, 200
CLIP = ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))


class StandInConfig(LlamaConfig):
    model_type = "stand_in"


def normalised(image, size, mean, deviation):
    values = torch.from_numpy(np.array(image.resize(size, Image.BICUBIC), np.float32)) / 255
    return ((values - torch.tensor(mean)) / torch.tensor(deviation)).permute(2, 0, 1)


def chatml(system, history, query, start="<|im_start|>", end="<|im_end|>"):
    turns = [] if system is None else [("system", system)]
    for question, answer in history or ():
        turns += [("user", question), ("assistant", answer)]
    said = "".join(f"{start}{role}\n{text}{end}\n" for role, text in (*turns, ("user", query)))
    return f"{said}{start}assistant\n"


class Tower(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.patches, self.projection = nn.Conv2d(3, 32, PATCH, PATCH), nn.Parameter(torch.ones(32, width))

    def forward(self, pixel_values, tgt_sizes=None):
        return self.patches(pixel_values).flatten(2).transpose(1, 2).tanh() @ self.projection


class Wrapper(PreTrainedModel):
    config_class = StandInConfig
    _supports_sdpa = True


class InternVLChatModel(Wrapper):
    def __init__(self, config):
        super().__init__(config)
        self.vision_model, self.language_model = Tower(config.hidden_size), LlamaForCausalLM(config)
        self.system_message = "You are a stand-in."
        self.post_init()

    def chat(self, tokenizer, pixel_values, question, generation_config, history=None, num_patches_list=None):
        counts = num_patches_list or ([] if pixel_values is None else [len(pixel_values)])
        assert pixel_values is None or sum(counts) == len(pixel_values)
        if counts and history is None and "<image>" not in question:
            question = f"<image>\n{question}"
        query = chatml(self.system_message, history, question)
        for tiles in counts:
            query = query.replace("<image>", f"<img>{'<IMG_CONTEXT>' * IMAGE_TOKENS * tiles}</img>", 1)
        ids = tokenizer(query, return_tensors="pt")["input_ids"]
        embeds = self.language_model.get_input_embeddings()(ids)
        if pixel_values is not None:
            places = ids == tokenizer.convert_tokens_to_ids("<IMG_CONTEXT>")
            embeds[places] = self.vision_model(pixel_values=pixel_values).flatten(0, 1)
        generation_config["eos_token_id"] = tokenizer.convert_tokens_to_ids("<|im_end|>")
        output = self.language_model.generate(
            inputs_embeds=embeds, attention_mask=torch.ones_like(ids), use_cache=True, **generation_config
        )
        return tokenizer.batch_decode(output, skip_special_tokens=True)[0].strip()


class MiniCPMV(Wrapper):
    """As its release 4.5, but for `use_image_id`, which 2.5 lacks too."""

    def __init__(self, config):
        super().__init__(config)
        self.vpm, self.llm = Tower(config.hidden_size), LlamaForCausalLM(config)
        self.terminators = ["<|im_end|>", "<|endoftext|>"]
        self.post_init()

    def _slices(self, image, most):
        """The whole image, and the halves of a wide one in another shape. Each is a strip of patches."""
        left, right = ((x, 0, x + image.width // 2, image.height) for x in (0, image.width // 2))
        halves = [(image.crop(box), (3, 2)) for box in (left, right)]
        for part, (rows, columns) in [(image, (2, 2)), *halves * (most > 1 and image.width > image.height)]:
            values = normalised(part, (columns * PATCH, rows * PATCH), (0.5,) * 3, (0.5,) * 3)
            yield torch.cat(values.split(PATCH, 1), -1), (rows, columns)

    def chat(
        self,
        image,
        msgs,
        tokenizer,
        max_new_tokens=2048,
        sampling=True,
        system_prompt="",
        max_slice_nums=None,
        enable_thinking=False,
        **kwargs,
    ):
        assert msgs[0]["role"] == "user" and {message["role"] for message in msgs} <= {"user", "assistant"}
        slices, images = [], []
        messages = [{"role": "system", "content": system_prompt}] if system_prompt else []
        for message in msgs:
            images += [part for part in message["content"] if not isinstance(part, str)]
            texts = (part if isinstance(part, str) else "(<image>./</image>)" for part in message["content"])
            messages.append({"role": message["role"], "content": "\n".join(texts)})
        query = jinja2.Template(tokenizer.chat_template).render(  # transformers 4.37 passes on no variable
            messages=messages, add_generation_prompt=True, enable_thinking=enable_thinking
        )
        assert query.count("<image>") == query.count("</image>") == len(images)
        for number, image in enumerate(images):
            made, fillers = list(self._slices(image, max_slice_nums or 9)), "<unk>" * IMAGE_TOKENS
            tags = f"<image_id>{number}</image_id><image>{fillers}</image>"
            query = query.replace(
                "(<image>./</image>)", tags + f"<slice>{fillers}</slice>" * len(made[1:]), 1
            )
            slices += made
        ids = torch.tensor([tokenizer.encode(query)], dtype=torch.int32)
        embeds, features = self.llm.model.embed_tokens(ids) * self.config.scale_emb, []
        for batch in (slices[at : at + 2] for at in range(0, len(slices), 2)):
            strips = nn.utils.rnn.pad_sequence(
                [strip.permute(2, 0, 1) for strip, _ in batch], batch_first=True
            )
            sizes = torch.tensor([size for _, size in batch])
            seen = self.vpm(strips.permute(0, 2, 3, 1).type(embeds.dtype), tgt_sizes=sizes)
            features.append(seen[:, :IMAGE_TOKENS].flatten(0, 1))
        if features:
            embeds[ids == tokenizer.unk_token_id] = torch.cat(features)
        sampled = {"do_sample": True, "temperature": 0.7, "repetition_penalty": 1.05}
        decoding = sampled if sampling else {"num_beams": 3, "repetition_penalty": 1.2}
        decoding = {name: kwargs.get(name, value) for name, value in decoding.items()}
        ends = tokenizer.convert_tokens_to_ids(self.terminators)
        (output,) = self.llm.generate(
            inputs_embeds=embeds,
            attention_mask=ids >= 0,
            pad_token_id=0,
            eos_token_id=ends,
            max_new_tokens=max_new_tokens,
            **decoding,
        ).tolist()
        answer = tokenizer.decode([token for token in output if token not in (0, *ends)]).strip()
        return f"<think>\n{answer}" if enable_thinking else answer


class InternLMXComposer2ForCausalLM(LlamaForCausalLM):
    """The language model treats the positions in `im_mask` apart, and the prompt is embedded in pieces."""

    config_class = StandInConfig

    def __init__(self, config):
        super().__init__(config)
        self.vit, self.partial_lora = (
            Tower(config.hidden_size),
            nn.Linear(config.hidden_size, config.hidden_size),
        )
        self.vis_processor = lambda image: normalised(image, (SIDE, SIDE), *CLIP)
        self.post_init()

    def forward(self, input_ids=None, attention_mask=None, inputs_embeds=None, im_mask=None, **kwargs):
        if inputs_embeds is not None and im_mask is not None:
            assert im_mask.dtype == torch.bool and im_mask.shape == inputs_embeds.shape[:2]
            inputs_embeds = inputs_embeds + self.partial_lora(inputs_embeds) * im_mask[..., None]
        return super().forward(input_ids, attention_mask, inputs_embeds=inputs_embeds, **kwargs)

    def prepare_inputs_for_generation(self, input_ids, inputs_embeds=None, im_mask=None, **kwargs):
        prepared = super().prepare_inputs_for_generation(input_ids, inputs_embeds=inputs_embeds, **kwargs)
        return prepared | {"im_mask": im_mask}

    def chat(
        self, tokenizer, query, image=None, history=(), do_sample=True, meta_instruction="Be kind.", **kwargs
    ):
        prompt = chatml(meta_instruction or None, history, query, "[UNUSED_TOKEN_146]", "[UNUSED_TOKEN_145]")
        if image is None:  # the tokenizer adds a second BOS
            ids = tokenizer([f"<s>{prompt}"], return_tensors="pt")["input_ids"]
            inputs, skipped = {"input_ids": ids, "im_mask": (ids < 0).cuda()}, ids.shape[1]
        else:
            rows, marks, features = [], [], list(self.vit(image))
            for piece in prompt.split("<ImageHere>"):
                if piece:
                    rows += self.model.embed_tokens(tokenizer(piece, return_tensors="pt")["input_ids"][0])
                    marks += [False] * (len(rows) - len(marks))
                if features:
                    rows += features.pop(0)
                    marks += [True] * (len(rows) - len(marks))
            embeds, mask = torch.stack(rows[:LONGEST_PROMPT])[None], torch.tensor([marks[:LONGEST_PROMPT]])
            inputs, skipped = {"inputs_embeds": embeds, "im_mask": mask}, 0
        ends = [tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids("[UNUSED_TOKEN_145]")]
        output = self.generate(**inputs, do_sample=do_sample, eos_token_id=ends, **kwargs)
        response = tokenizer.decode(output[0, skipped:], skip_special_tokens=True).split(
            "[UNUSED_TOKEN_145]"
        )[0]
        return response, [*history, (query, response)]


class QWenLMHeadModel(LlamaForCausalLM):
    """The prompt spells each image's path in bytes, and the language model opens it."""

    config_class = StandInConfig

    def __init__(self, config):
        super().__init__(config)
        self.transformer = nn.ModuleDict({"visual": Tower(config.hidden_size)})
        self.dtype_by_flags = (
            torch.bfloat16 if config.bf16 else torch.float16 if config.fp16 else torch.float32
        )
        self.post_init()

    def forward(self, input_ids=None, attention_mask=None, inputs_embeds=None, **kwargs):
        start, embeds = self.config.visual["image_start_id"], self.model.embed_tokens(input_ids)
        edges = [(input_ids[0] == token).nonzero().ravel().tolist() for token in (start, start + 1)]
        spans = list(zip(*edges, strict=True)) if edges[0] and input_ids.shape[1] > 1 else []
        padded = (input_ids[0, a + 1 : b].tolist() for a, b in spans)
        paths = (bytes(path[: path.index(start + 2)]).decode() for path in padded)
        if images := [normalised(Image.open(path).convert("RGB"), (8 * PATCH,) * 2, *CLIP) for path in paths]:
            features = self.transformer["visual"](torch.stack(images).to(self.dtype_by_flags))
            for (a, b), rows in zip(spans, features, strict=True):
                embeds[0, a + 1 : b] = rows
        return super().forward(None, attention_mask, inputs_embeds=embeds, **kwargs)

    def generate(self, inputs=None, stop_words_ids=(), **kwargs):
        stops = torch.tensor([word[0] for word in stop_words_ids])
        return super().generate(
            inputs, stopping_criteria=[lambda ids, _: torch.isin(ids[:, -1], stops)], **kwargs
        )

    def chat(
        self, tokenizer, query, history, system="You are a helpful assistant.", stop_words_ids=(), **kwargs
    ):
        text = chatml(system, history, query)
        ids, ends = tokenizer.encode(text), tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|im_start|>"])
        stops = [*stop_words_ids, *([token] for token in ends)]
        (output,) = self.generate(torch.tensor([ids]), stop_words_ids=stops, **kwargs).tolist()
        # It decodes the prompt too, and takes the last token for an end token even when it is none.
        response = tokenizer.decode(output[:-1])[len(text) :].strip()
        return response, [*history, (query, response)]
