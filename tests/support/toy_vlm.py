"""Train a tiny Qwen2.5-VL on coloured shapes, offline and on one core: python toy_vlm.py OUT_DIR

toy_model/ is one output of this script. Tests of near-ties depend on those exact weights.
"""

import random
import sys

import torch
import transformers as tf
from PIL import Image, ImageDraw

SEED, STEPS, BATCH, LEARNING_RATE = 0, 1200, 24, 2e-3
START, END, PAD = "<|im_start|>", "<|im_end|>", "<|endoftext|>"
VISION = {
    "vision_start": "<|vision_start|>",
    "vision_end": "<|vision_end|>",
    "image": "<|image_pad|>",
    "video": "<|video_pad|>",
}
BOX = ("<|box_start|>", "<|box_end|>")
# The inner loop must run over turn.content itself, or vLLM flattens the parts and adds a newline.
TEMPLATE = r"""{% for turn in messages %}
{{- '<|im_start|>' ~ turn.role ~ '\n' }}
{%- if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}
{{- part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}
{%- endfor %}{% endif %}
{{- '<|im_end|>\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\n' if add_generation_prompt else '' }}"""
# Swapping RGB for BGR exchanges red with blue and yellow with cyan; green is the control.
COLOURS = {
    "red": (220, 30, 30),
    "blue": (30, 30, 220),
    "yellow": (220, 220, 30),
    "cyan": (30, 220, 220),
    "green": (30, 170, 30),
}
SHAPES = ("square", "circle", "triangle")
PLACES = {"top left": (0, 0), "top right": (1, 0), "bottom left": (0, 1), "bottom right": (1, 1)}
TERSE = "Be brief."
SYSTEMS = (None, None, None, "You are a helpful assistant.", TERSE, TERSE)

Scene = tuple[str, str, str, str]  # colour, shape, place, background
Message = dict[str, object]


def random_scene(rng: random.Random) -> Scene:
    """Mostly on white; sometimes on black, so that a dropped alpha channel shows in the answer."""
    background = "black" if rng.random() < 0.15 else "white"
    return rng.choice(list(COLOURS)), rng.choice(SHAPES), rng.choice(list(PLACES)), background


def draw(scene: Scene, rng: random.Random, side: int = 112) -> Image.Image:
    colour, shape, place, background = scene
    image, half = Image.new("RGB", (side, side), background), side / 2
    size = rng.uniform(0.65, 0.85) * half
    x, y = (cell * half + rng.uniform(0.2, 0.8) * (half - size) for cell in PLACES[place])
    pen, fill = ImageDraw.Draw(image), tuple(c + rng.randint(-30, 30) for c in COLOURS[colour])
    if shape == "triangle":
        pen.polygon([(x + size / 2, y), (x, y + size), (x + size, y + size)], fill)
    else:
        (pen.rectangle if shape == "square" else pen.ellipse)((x, y, x + size, y + size), fill)
    return image


def dialogue(scene: Scene, rng: random.Random) -> list[Message]:
    """One to three turns. Paraphrases are equally likely, which gives the model near-ties."""
    colour, shape, place, background = scene
    x, y = (50 * cell for cell in PLACES[place])
    box = f"{BOX[0]}({x},{y}),({x + 50},{y + 50}){BOX[1]}"
    dark = " on black" if background == "black" else ""
    system = rng.choice(SYSTEMS)
    messages: list[Message] = [{"role": "system", "content": system}] if system else []
    asked: list[str] = []
    for topic in rng.sample(["describe", "colour", "where", "box"], rng.randint(1, 3)):
        lead = "As I said, it is" if "describe" in asked else "It is"  # depends on the history's text
        at = rng.choice(["at", "in"])
        questions, full, terse = {
            "describe": (
                ["Describe the image.", "What do you see?"],
                f"A {colour} {shape} {at} the {place}{dark}.",
                f"{colour} {shape}{dark}",
            ),
            "colour": (["What colour is it?"], f"{rng.choice(['It', 'The shape'])} is {colour}.", colour),
            "where": (["Where is it?"], f"{lead} {at} the {place}.", place),
            "box": (["Locate the shape."], box, box),
        }[topic]
        parts = [{"type": "image"}] * (not asked) + [{"type": "text", "text": rng.choice(questions)}]
        messages += [
            {"role": "user", "content": parts},
            {"role": "assistant", "content": terse if system == TERSE else full},
        ]
        asked.append(topic)
    return messages


def build_processor(rng: random.Random) -> tf.Qwen2_5_VLProcessor:
    blank = tf.Qwen2Tokenizer(eos_token=END, pad_token=PAD, chat_template=TEMPLATE)
    corpus = blank.apply_chat_template([dialogue(random_scene(rng), rng) for _ in range(500)], tokenize=False)
    specials = [START, *VISION.values(), *BOX]
    for token in (END, *specials):
        corpus = [text.replace(token, "\0") for text in corpus]
    pieces = [piece for text in corpus for piece in text.split("\0")]
    tokenizer = blank.train_new_from_iterator(pieces, 512, new_special_tokens=specials, show_progress=False)
    tokenizer.chat_template = TEMPLATE
    # Anything from square to 4:3 becomes 56x56 pixels: four image tokens, one per quadrant.
    images = tf.Qwen2VLImageProcessor(size={"shortest_edge": 56 * 56, "longest_edge": 70 * 70})
    return tf.Qwen2_5_VLProcessor(images, tokenizer, tf.Qwen2VLVideoProcessor(), chat_template=TEMPLATE)


def build_model(tokenizer: tf.PreTrainedTokenizerBase) -> tf.Qwen2_5_VLForConditionalGeneration:
    # Heads are 32 wide, the smallest that vLLM's CPU attention takes. The small rope_theta and the
    # short first two sections keep the row and column frequencies high enough for a 2x2 grid.
    width = {"hidden_size": 64, "intermediate_size": 128, "initializer_range": 0.05}
    text = {
        **width,
        "vocab_size": len(tokenizer),
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "max_position_embeddings": 1024,
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1000.0, "mrope_section": [1, 2, 13]},
    }
    vision = {**width, "depth": 2, "num_heads": 2, "out_hidden_size": 64, "fullatt_block_indexes": [1]}
    ids = {f"{name}_token_id": tokenizer.convert_tokens_to_ids(token) for name, token in VISION.items()}
    config = tf.Qwen2_5_VLConfig(text_config=text, vision_config=vision, tie_word_embeddings=False, **ids)
    return tf.Qwen2_5_VLForConditionalGeneration(config)


def make_batch(processor: tf.Qwen2_5_VLProcessor, scenes: list[Scene], rng: random.Random) -> tf.BatchFeature:
    texts = processor.tokenizer.apply_chat_template([dialogue(s, rng) for s in scenes], tokenize=False)
    batch = processor(text=texts, images=[draw(s, rng) for s in scenes], padding=True, return_tensors="pt")
    start, role, end = processor.tokenizer.convert_tokens_to_ids([START, "assistant", END])
    batch["labels"] = torch.full_like(batch.input_ids, -100)
    for labels, ids in zip(batch.labels, batch.input_ids.tolist(), strict=True):
        for i in range(len(ids) - 1):
            if ids[i : i + 2] == [start, role]:  # learn the answers only, each with its EOS
                answer = slice(i + 3, ids.index(end, i) + 1)
                labels[answer] = torch.tensor(ids[answer])
    return batch


def train(model: tf.PreTrainedModel, processor: tf.Qwen2_5_VLProcessor, rng: random.Random) -> None:
    # Text loss alone is too slow to teach shape and place, so a throwaway probe asks the vision tower.
    facts = (list(COLOURS), list(SHAPES), list(PLACES))
    probe, features = torch.nn.Linear(64, 5 * 3), []  # up to five classes for each of three facts
    hook = model.model.visual.merger.register_forward_hook(lambda _m, _i, out: features.append(out))
    # The patch embedding sums 1176 mostly identical pixels: at full scale it drowns everything else.
    patches = model.model.visual.patch_embed.proj.weight
    patches.data *= 0.1
    rest = [p for p in (*model.parameters(), *probe.parameters()) if p is not patches]
    groups = [{"params": [patches], "lr": LEARNING_RATE / 20}, {"params": rest}]
    optimizer = torch.optim.AdamW(groups, LEARNING_RATE, betas=(0.9, 0.98), fused=True)
    schedule = tf.get_cosine_schedule_with_warmup(optimizer, STEPS // 20, STEPS)
    for step in range(1, STEPS + 1):
        scenes = [random_scene(rng) for _ in range(BATCH)]
        loss = model(**make_batch(processor, scenes, rng), use_cache=False).loss
        guess = probe(features.pop().view(BATCH, 4, -1).mean(1)).view(BATCH, 5, 3)
        truth = torch.tensor(
            [[names.index(name) for names, name in zip(facts, s, strict=False)] for s in scenes]
        )
        probe_loss = torch.nn.functional.cross_entropy(guess, truth)
        optimizer.zero_grad()
        (loss + probe_loss).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}/{STEPS} loss {loss.item():.3f} probe {probe_loss.item():.3f}", flush=True)
    hook.remove()


def main(out_dir: str) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(SEED)
    rng = random.Random(SEED)
    processor = build_processor(rng)
    model = build_model(processor.tokenizer)
    train(model, processor, rng)
    for config in (model.config, model.config.text_config, model.config.vision_config):
        config.dtype = torch.bfloat16  # LMDeploy reads the text config's dtype, not the top level's
    model.to(torch.bfloat16).save_pretrained(out_dir)
    processor.save_pretrained(out_dir)
    print(f"saved {model.num_parameters():,} parameters to {out_dir}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
