"""Made-up texts, and a small tokenizer of each of the two kinds that models use."""

import json
import random
import string

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

SPECIALS = ["<|end|>", "<|box|>"]
_CHANCE = random.Random(0)
_WORDS = ["".join(_CHANCE.choices(string.ascii_lowercase, k=_CHANCE.randint(2, 8))) for _ in range(3000)]
_HAN = [chr(0x4E00 + 5 * at) for at in range(3000)]
_WEIGHTS = [1 / rank for rank in range(1, 3001)]


def english(words, seed):
    chosen = random.Random(seed).choices(_WORDS, _WEIGHTS, k=words)
    return " ".join(word + "." * (at % 17 == 16) + "\n\n" * (at % 85 == 84) for at, word in enumerate(chosen))


def chinese(characters, seed):
    chosen = random.Random(seed).choices(_HAN, _WEIGHTS, k=characters)
    return "".join(one + "。" * (at % 23 == 22) + "\n\n" * (at % 230 == 229) for at, one in enumerate(chosen))


def byte_level(folder):
    """As Qwen's. A rare character takes several tokens."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=3000, special_tokens=SPECIALS, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([english(8000, 0), chinese(4000, 0)], trainer)
    return _saved(tokenizer, folder)


def byte_fallback(folder):
    """As Llama 2's. It adds a space at the start, and spells most Chinese characters byte by byte."""
    pieces = [*SPECIALS, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *string.ascii_letters, *_HAN[:20]]
    merges = [("▁", letter) for letter in string.ascii_letters]
    ids = {piece: at for at, piece in enumerate([*pieces, *map("".join, merges)])}
    tokenizer = Tokenizer(models.BPE(ids, merges, byte_fallback=True))
    tokenizer.add_special_tokens(SPECIALS)
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    )
    return _saved(tokenizer, folder)


def _saved(tokenizer, folder):
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps({"eos_token_id": 0}))
    return tokenizer
