"""Write SmolVLM for llama.cpp: its language model, or its vision model as `mmproj`.

    python examples/smolvlm_to_gguf.py FOLDER (model | mmproj) (F32 | Q8_0 | Q4_0) OUT_FILE

It needs the packages gguf and safetensors.
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from safetensors import deserialize

_LANGUAGE, _VISION = "model.text_model.", "model.vision_model."


def _read(folder: Path, name: str) -> Any:
    return json.loads((folder / f"{name}.json").read_text("utf-8"))


def _weights(folder: Path) -> dict[str, Any]:
    stored = deserialize((folder / "model.safetensors").read_bytes())
    bfloat16 = gguf.GGMLQuantizationType.BF16
    return {
        name: gguf.dequantize(np.frombuffer(one["data"], np.uint8), bfloat16).reshape(one["shape"])
        for name, one in stored
    }


def _language(folder: Path, out: Path) -> tuple[Any, dict[str, Any]]:
    writer, text = gguf.GGUFWriter(out, "llama"), _read(folder, "config")["text_config"]
    writer.add_block_count(text["num_hidden_layers"])
    writer.add_context_length(text["max_position_embeddings"])
    writer.add_embedding_length(text["hidden_size"])
    writer.add_feed_forward_length(text["intermediate_size"])
    writer.add_head_count(text["num_attention_heads"])
    writer.add_head_count_kv(text["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(text["rms_norm_eps"])
    writer.add_rope_freq_base(text["rope_theta"])
    writer.add_rope_dimension_count(text["head_dim"])
    _add_tokenizer(writer, folder)

    names, tensors = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, text["num_hidden_layers"]), {}
    for name, tensor in _weights(folder).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # transformers rotates each head's two halves against each other, and llama.cpp its neighbours.
            halves = tensor.reshape(-1, 2, text["head_dim"] // 2, tensor.shape[1])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        if name.startswith((_LANGUAGE, "lm_head")):
            tensors[names.get_name(name.replace(_LANGUAGE, "model."), (".weight",))] = tensor
    return writer, tensors


def _add_tokenizer(writer: Any, folder: Path) -> None:
    tokenizer = _read(folder, "tokenizer")
    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | special
    tokens = sorted(ids, key=ids.__getitem__)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType["CONTROL" if one in special else "NORMAL"] for one in tokens])
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(ids["<|im_start|>"])
    writer.add_eos_token_id(ids["<end_of_utterance>"])
    writer.add_add_space_prefix(False)
    writer.add_chat_template(_read(folder, "chat_template")["chat_template"])


def _vision(folder: Path, out: Path) -> tuple[Any, dict[str, Any]]:
    writer, config = gguf.GGUFWriter(out, "clip"), _read(folder, "config")
    vision, processor = config["vision_config"], _read(folder, "preprocessor_config")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_image_size(vision["image_size"])
    writer.add_vision_preproc_image_size(processor["size"]["longest_edge"])
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_block_count(vision["num_hidden_layers"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_image_mean(processor["image_mean"])
    writer.add_vision_image_std(processor["image_std"])
    writer.add_vision_attention_layernorm_eps(vision["layer_norm_eps"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_use_gelu(True)

    names = gguf.TensorNameMap(gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    own = {name: one for name, one in _weights(folder).items() if name.startswith((_VISION, "model.conn"))}
    return writer, {names.get_name(name, (".weight", ".bias")): tensor for name, tensor in own.items()}


def main(folder: Path, part: str, kind: str, out: Path) -> None:
    writer, tensors = {"model": _language, "mmproj": _vision}[part](folder, out)
    writer.add_file_type(
        gguf.LlamaFileType.ALL_F32 if kind == "F32" else gguf.LlamaFileType[f"MOSTLY_{kind}"]
    )
    for name, tensor in tensors.items():
        stored_as = gguf.GGMLQuantizationType[kind if tensor.ndim == 2 and "embd" not in name else "F32"]
        writer.add_tensor(name, gguf.quantize(np.ascontiguousarray(tensor), stored_as), raw_dtype=stored_as)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], Path(sys.argv[4]))
