"""Write the toy for llama.cpp and for Ollama: python toy_as_gguf.py TOY_FOLDER OUT_FOLDER

Their own converters know only the tokenizers and the sizes of published models.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from safetensors import deserialize

QWENS_IDS = {"vision_start_token_id": 151652, "vision_end_token_id": 151653, "image_token_id": 151655}
"""Ollama has these written into its code."""


class Toy:
    def __init__(self, folder):
        def read(name):
            return json.loads((folder / f"{name}.json").read_text("utf-8"))

        self.config, self.tokenizer = read("config"), read("tokenizer")
        self.text, self.vision = self.config["text_config"], self.config["vision_config"]
        self.processor = read("processor_config")["image_processor"]
        self.template = (folder / "chat_template.jinja").read_text("utf-8")
        self.weights = {
            name: gguf.dequantize(
                np.frombuffer(one["data"], np.uint8), gguf.GGMLQuantizationType.BF16
            ).reshape(one["shape"])
            for name, one in deserialize((folder / "model.safetensors").read_bytes())
        }

    def language_tensors(self):
        names = gguf.TensorNameMap(gguf.MODEL_ARCH.QWEN2VL, self.text["num_hidden_layers"])
        own = {name: tensor for name, tensor in self.weights.items() if not name.startswith("visual.")}
        return {names.get_name(name, (".weight", ".bias")): tensor for name, tensor in own.items()}

    def vision_tensors(self, merger, patches):
        """The two programs name the merger's tensors, and the halves of the patch embedding, differently."""
        names, found = gguf.TensorNameMap(gguf.MODEL_ARCH.MMPROJ, self.vision["depth"]), {}
        for name, tensor in self.weights.items():
            if name.startswith("visual.merger."):
                found[merger(name.removeprefix("visual.merger."))] = tensor
            elif "patch_embed" in name:
                found |= {half: tensor[:, :, frame] for frame, half in enumerate(patches)}
            elif name.startswith("visual."):
                apart = [name.replace("qkv", one) for one in "qkv"] if "qkv" in name else [name]
                for one, part in zip(apart, np.split(tensor, len(apart)), strict=True):
                    found[names.get_name(one, (".weight", ".bias"))] = part
        return found

    def language_writer(self, path, architecture):
        writer, text, model = gguf.GGUFWriter(path, architecture), self.text, self.tokenizer["model"]
        writer.add_file_type(gguf.LlamaFileType.ALL_F32)
        writer.add_block_count(text["num_hidden_layers"])
        writer.add_context_length(text["max_position_embeddings"])
        writer.add_embedding_length(text["hidden_size"])
        writer.add_feed_forward_length(text["intermediate_size"])
        writer.add_head_count(text["num_attention_heads"])
        writer.add_head_count_kv(text["num_key_value_heads"])
        writer.add_layer_norm_rms_eps(text["rms_norm_eps"])
        writer.add_rope_freq_base(text["rope_parameters"]["rope_theta"])
        writer.add_rope_dimension_count(text["hidden_size"] // text["num_attention_heads"])
        special = {token["content"]: token["id"] for token in self.tokenizer["added_tokens"]}
        ids = model["vocab"] | special
        tokens = sorted(ids, key=ids.get)
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("qwen2")
        writer.add_token_list(tokens)
        writer.add_token_types([gguf.TokenType["CONTROL" if one in special else "NORMAL"] for one in tokens])
        writer.add_token_merges([" ".join(pair) for pair in model["merges"]])
        writer.add_eos_token_id(text["eos_token_id"])
        writer.add_bos_token_id(text["pad_token_id"])
        writer.add_add_bos_token(False)
        return writer


def save(writer, tensors):
    for name, tensor in tensors.items():
        writer.add_tensor(name, np.ascontiguousarray(tensor))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def for_llama_cpp(toy, out):
    writer, vision = toy.language_writer(out / "model.gguf", "qwen2vl"), toy.vision
    writer.add_rope_dimension_sections([*toy.text["rope_parameters"]["mrope_section"], 0])
    writer.add_chat_template(toy.template)
    save(writer, toy.language_tensors())

    writer = gguf.GGUFWriter(out / "mmproj.gguf", "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.QWEN25VL)
    writer.add_vision_projection_dim(vision["out_hidden_size"])
    writer.add_vision_image_size(vision["window_size"])
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_block_count(vision["depth"])
    writer.add_vision_head_count(vision["num_heads"])
    writer.add_vision_image_mean(toy.processor["image_mean"])
    writer.add_vision_image_std(toy.processor["image_std"])
    writer.add_vision_use_silu(True)
    writer.add_vision_n_wa_pattern(vision["fullatt_block_indexes"][0] + 1)
    writer.add_vision_attention_layernorm_eps(1e-6)

    def merger(name):
        return name.replace("mlp.", "mm.").replace("ln_q", "v.post_ln")

    save(writer, toy.vision_tensors(merger, ("v.patch_embd.weight", "v.patch_embd.weight.1")))


def for_ollama(toy, out):
    writer, vision = toy.language_writer(out / "ollama.gguf", "qwen25vl"), toy.vision
    writer.add_array("qwen25vl.rope.mrope_section", toy.text["rope_parameters"]["mrope_section"])
    writer.add_array("qwen25vl.vision.fullatt_block_indexes", vision["fullatt_block_indexes"])
    sizes = {
        "block_count": vision["depth"],
        "embedding_length": vision["hidden_size"],
        "attention.head_count": vision["num_heads"],
        "max_pixels": toy.processor["size"]["longest_edge"],
    }
    for name, size in sizes.items():
        writer.add_uint32(f"qwen25vl.vision.{name}", size)
    tensors = toy.language_tensors()
    own = tensors["token_embd.weight"]
    rows = tensors["token_embd.weight"] = np.pad(own, ((0, max(QWENS_IDS.values()) + 1 - len(own)), (0, 0)))
    for name, token in QWENS_IDS.items():
        rows[token] = own[toy.config[name]]
    patches = ("v.patch_embd_0.weight", "v.patch_embd_1.weight")
    save(writer, tensors | toy.vision_tensors("v.merger.{}".format, patches))


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    for write in (for_llama_cpp, for_ollama):
        write(Toy(source), target)
