"""A tokenizer like Qwen-VL's: tiktoken's ranks in a file, and the special tokens in the code alone."""

import base64
import re
from pathlib import Path
from typing import ClassVar

import tiktoken
from transformers import PreTrainedTokenizer

SPECIAL = ("<|endoftext|>", "<|im_start|>", "<|im_end|>", "<img>", "</img>", "<imgpad>")
IMAGE_TOKENS = 64
WORDS = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


class QWenTokenizer(PreTrainedTokenizer):
    vocab_files_names: ClassVar = {"vocab_file": "qwen.tiktoken"}

    def __init__(self, vocab_file, **kwargs):
        lines = (line.split() for line in Path(vocab_file).read_text().splitlines())
        ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
        self.special_tokens = {token: len(ranks) + at for at, token in enumerate(SPECIAL)}
        self.ids = ranks | self.special_tokens
        self.tokens = {rank: token for token, rank in self.ids.items()}
        self.encoding = tiktoken.Encoding(
            "stand-in", pat_str=WORDS, mergeable_ranks=ranks, special_tokens=self.special_tokens
        )
        super().__init__(**kwargs)

    @property
    def vocab_size(self):
        return len(self.ids)

    def get_vocab(self):
        return dict(self.special_tokens)

    def tokenize(self, text, **_):
        tokens = []
        for at, piece in enumerate(re.split("(?<=<img>)(.*?)(?=</img>)", text)):
            if at % 2:
                tokens += [bytes([byte]) for byte in piece.encode()] + ["<imgpad>"] * (
                    IMAGE_TOKENS - len(piece)
                )
            else:
                tokens += [self.tokens[token] for token in self.encoding.encode(piece, allowed_special="all")]
        return tokens

    def convert_tokens_to_ids(self, tokens):
        return (
            self.ids.get(tokens) if isinstance(tokens, str | bytes | None) else [self.ids[t] for t in tokens]
        )

    def _decode(self, token_ids, skip_special_tokens=False, **_):
        limit = self.special_tokens[SPECIAL[0]] if skip_special_tokens else len(self.ids)
        return self.encoding.decode([token for token in token_ids if token < limit])
