"""Qwen2.5-VL's arithmetic in plain torch, so that it rounds in its own way."""

import torch
from torch.nn import functional

from benchmarks.bug_reports.own_engine import toy
from benchmarks.bug_reports.own_engine.toy import Tensor

HEAD, LAYERS, WINDOW = 32, 3, 8
Cache = dict[int, tuple[Tensor, Tensor]]


class Network:
    rope_base = 1000.0
    rope_axes = (0, 1, 1, *[2] * 13)
    """For each frequency, whether it turns with time, row or column."""
    head = "lm_head.weight"

    def __init__(self, dtype: str, kernel: str) -> None:
        self.weights, self.kernel = toy.weights(dtype), kernel
        self.dtype = getattr(torch, dtype)

    def linear(self, x: Tensor, name: str) -> Tensor:
        return functional.linear(x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def norm(self, x: Tensor, name: str, epsilon: float) -> Tensor:
        scaled = x.float() * (x.float().square().mean(-1, keepdim=True) + epsilon).rsqrt()
        return scaled.to(self.dtype) * self.weights[f"{name}.weight"]

    def mlp(self, x: Tensor, name: str) -> Tensor:
        gate = functional.silu(self.linear(x, f"{name}.gate_proj"))
        return self.linear(gate * self.linear(x, f"{name}.up_proj"), f"{name}.down_proj")

    def attend(self, query: Tensor, key: Tensor, value: Tensor, visible: Tensor) -> Tensor:
        key, value = key.expand(2, -1, -1), value.expand(2, -1, -1)
        if self.kernel == "fused":
            mixed = functional.scaled_dot_product_attention(query[None], key[None], value[None], visible)[0]
        else:
            scores = (query @ key.mT * HEAD**-0.5).masked_fill(~visible, -torch.inf)
            mixed = scores.float().softmax(-1).to(self.dtype) @ value
        return mixed.transpose(0, 1).flatten(1)

    def patch_angles(self, cells: Tensor) -> Tensor:
        return (cells[..., None] * 10000.0 ** -(torch.arange(8) / 8)).flatten(1)

    def see(self, patches: Tensor, rows: int, columns: int) -> Tensor:
        """One image's embeddings. Its patches come in blocks of two by two."""
        cells = torch.cartesian_prod(torch.arange(rows), torch.arange(columns))
        cells = cells.view(rows // 2, 2, columns // 2, 2, 2).transpose(1, 2).reshape(-1, 2)
        angles, windows = self.patch_angles(cells), cells // WINDOW
        near = (windows[:, None] == windows[None]).all(-1)
        x = patches.to(self.dtype) @ self.weights["visual.patch_embed.proj.weight"].flatten(1).T
        for number, visible in enumerate((near, torch.ones_like(near))):
            name = f"visual.blocks.{number}"
            joined = self.linear(self.norm(x, f"{name}.norm1", 1e-6), f"{name}.attn.qkv")
            query, key, value = map(_heads, joined.chunk(3, -1))
            mixed = self.attend(_turn(query, angles), _turn(key, angles), value, visible)
            x = x + self.linear(mixed, f"{name}.attn.proj")
            x = x + self.mlp(self.norm(x, f"{name}.norm2", 1e-6), f"{name}.mlp")
        x = self.linear(self.norm(x, "visual.merger.ln_q", 1e-6).view(-1, 256), "visual.merger.mlp.0")
        return self.linear(functional.gelu(x), "visual.merger.mlp.2")

    def embed(self, ids: list[int]) -> Tensor:
        return self.weights["language_model.embed_tokens.weight"][ids]

    def read(self, x: Tensor, positions: Tensor, visible: Tensor, cache: Cache) -> Tensor:
        """Add embeddings to the cache, and give the logits after the last."""
        angles = positions[:, list(self.rope_axes)] * self.rope_base ** -(torch.arange(16) / 16)
        for number in range(LAYERS):
            name = f"language_model.layers.{number}"
            normed = self.norm(x, f"{name}.input_layernorm", 1e-5)
            query, key, value = (_heads(self.linear(normed, f"{name}.self_attn.{k}_proj")) for k in "qkv")
            key = _turn(key, angles)
            if number in cache:
                key, value = torch.cat([cache[number][0], key], 1), torch.cat([cache[number][1], value], 1)
            cache[number] = key, value
            mixed = self.attend(_turn(query, angles), key, value, visible)
            x = x + self.linear(mixed, f"{name}.self_attn.o_proj")
            x = x + self.mlp(self.norm(x, f"{name}.post_attention_layernorm", 1e-5), f"{name}.mlp")
        return (self.weights[self.head] @ self.norm(x[-1], "language_model.norm", 1e-5)).float()


def _heads(x: Tensor) -> Tensor:
    return x.unflatten(1, (-1, HEAD)).transpose(0, 1)


def _turn(x: Tensor, angles: Tensor) -> Tensor:
    (first, second), cos, sin = x.float().chunk(2, -1), angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)
