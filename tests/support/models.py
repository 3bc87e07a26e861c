"""Models that real engines can load."""

import json
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
from huggingface_hub import snapshot_download

import chatplate.sources.hub  # noqa: F401  (it bounds the client's timeout)
from tests.support.servers import program

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
_WIDTH = 64
_TILE = 256  # pixels. SmolVLM's own sixteen tiles of 512 would take minutes on one core


def hub_folder(repository, patterns):
    try:
        return Path(snapshot_download(repository, allow_patterns=patterns))
    except Exception as error:
        pytest.skip(f"{repository} cannot be downloaded: {error}")


def smollm2_folder():
    return hub_folder(SMOLLM2, ["config.json", "generation_config.json", "*token*.json", "model.safetensors"])


def byte_alphabet():
    """Byte-level BPE's stand-in character for each byte."""
    spare = iter(range(256, 512))
    return [chr(b if chr(b).isprintable() and b != 32 else next(spare)) for b in range(256)]


def _finish(writer, tensors):
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _llama_writer(path, config):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_tokenizer_model("gpt2")
    return writer


def tiny_gguf(path, template=None, control=(), script=(), add_bos=True, is_random=False):
    """A one-layer model. Ids 0-255 are bytes, 257 is <s> (BOS), 258 <|im_end|> (EOS), 259 <|im_start|>.

    Whatever the prompt, it says `script` (up to 63 distinct strings, a token each) and then EOS. The prompt
    must not end with one of those tokens. With `is_random`, it has random weights instead.
    """
    alphabet = byte_alphabet()
    control = list(dict.fromkeys(["<s>", "<|im_end|>", "<|im_start|>", *control]))
    words = [word for word in script if word not in control]
    vocabulary = [*alphabet, alphabet[0] * 2, *control, *words]
    config = dict.fromkeys(["num_hidden_layers", "num_attention_heads", "num_key_value_heads"], 1)
    config |= {"hidden_size": _WIDTH, "intermediate_size": _WIDTH, "max_position_embeddings": 131072}
    writer = _llama_writer(path, config | {"rms_norm_eps": 1e-5, "bos_token_id": 257, "eos_token_id": 258})
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(vocabulary)
    kind = gguf.TokenType
    writer.add_token_types(
        [kind.NORMAL] * 257 + [kind.CONTROL] * len(control) + [kind.USER_DEFINED] * len(words)
    )
    writer.add_token_merges([f"{alphabet[0]} {alphabet[0]}"])
    writer.add_add_bos_token(add_bos)
    if template:
        writer.add_chat_template(template)

    # The layer does nothing, so a token's embedding, which is its place in the script, picks the next token.
    said = [vocabulary.index(word) for word in script]
    embedding, output = np.zeros((2, len(vocabulary), _WIDTH), "f4")
    for token in range(len(vocabulary)):
        embedding[token, said.index(token) + 1 if token in said else 0] = 1
    for place, token in enumerate([*said, 258]):
        output[token, place] = 10
    if is_random:
        embedding, output = np.random.default_rng(0).normal(0, 0.1, (2, len(vocabulary), _WIDTH)).astype("f4")
        # Bytes that are not UTF-8 slip through llama.cpp's grammars, so it keeps to ASCII.
        embedding[:, 0], output[:, 0], output[128:256, 0] = 0.3, 0, -20
    tensors = {"token_embd.weight": embedding, "output.weight": output}
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        tensors[f"{name}.weight"] = np.ones(_WIDTH, "f4")
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        tensors[f"blk.0.{name}.weight"] = np.zeros((_WIDTH, _WIDTH), "f4")
    _finish(writer, tensors)
    return path


def quantized(path):
    """A Q8_0 copy, which runs several times as fast."""
    tool = Path(program("llama-server")).resolve().with_name("llama-quantize")
    subprocess.run(
        [tool, path, copy := path.with_suffix(".q8.gguf"), "Q8_0", "1"], check=True, capture_output=True
    )
    return copy


def gguf_from_folder(folder, path, with_template=True):
    """SmolLM2's safetensors folder as an F16 GGUF, or the language model in SmolVLM's."""

    def read(name):
        return json.loads((folder / name).read_bytes())

    config, tokenizer = read("config.json"), read("tokenizer.json")
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    vocabulary = sorted(ids, key=ids.get)
    control = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    config = config.get("text_config", config) | {
        "eos_token_id": ids[read("tokenizer_config.json")["eos_token"]]
    }
    writer = _llama_writer(path, config)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(vocabulary)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in control else gguf.TokenType.NORMAL for t in vocabulary]
    )
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_add_bos_token(False)
    if with_template:
        writer.add_chat_template(read("tokenizer_config.json")["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    tensors = {}
    for name, tensor in _bfloat16_tensors(folder / "model.safetensors"):
        if ".vision_model." in name or ".connector." in name:
            continue
        name = name.replace(".text_model", "")
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp pairs each head's rotary dimensions side by side.
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        tensors[names.get_name(name, try_suffixes=[".weight"])] = tensor.astype(
            "f2" if tensor.ndim > 1 else "f4"
        )
    _finish(writer, tensors)
    return path


def smolvlm_ggufs(target):
    """SmolVLM's language model and its vision projector."""
    folder = hub_folder(SMOLVLM, ["config.json", "*token*.json", "model.safetensors"])
    config = json.loads((folder / "config.json").read_bytes())
    vision = config["vision_config"]
    writer = gguf.GGUFWriter(projector := target / "mmproj.gguf", "clip")
    writer.add_type(gguf.GGUFType.MMPROJ)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_image_size(_TILE)
    writer.add_vision_preproc_image_size(_TILE)
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_block_count(vision["num_hidden_layers"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(vision["layer_norm_eps"])
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    names, tensors = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"]), {}
    for name, tensor in _bfloat16_tensors(folder / "model.safetensors"):
        if ".vision_model." in name or ".connector." in name:
            if "position_embedding" in name:  # every other place, as the model does for a smaller tile
                tensor = tensor.reshape(32, 32, -1)[::2, ::2].reshape(256, -1)
            own = names.get_name(name, try_suffixes=[".weight", ".bias"])
            if tensor.ndim == 2 and ".embeddings." not in name:
                kind = gguf.GGMLQuantizationType.Q8_0
                writer.add_tensor(own, gguf.quantize(tensor, kind), raw_dtype=kind)
            else:
                tensors[own] = tensor
    _finish(writer, tensors)
    return quantized(gguf_from_folder(folder, target / "smolvlm.gguf")), projector


def _bfloat16_tensors(path):
    data = np.memmap(path, "u1", "r")
    header_end = 8 + int(data[:8].view("<u8")[0])
    for name, entry in json.loads(data[8:header_end].tobytes()).items():
        if "shape" in entry:
            start, end = entry["data_offsets"]
            halves = np.array(data[header_end + start : header_end + end]).view("<u2")
            yield name, (halves.astype("u4") << 16).view("f4").reshape(entry["shape"])
