"""Writes a model as llama.cpp reads it. `gguf_file.py FILE` writes SmolLM2 for llama-server."""

import json
import sys

import gguf
from transformers import AutoModelForCausalLM, AutoTokenizer

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_gguf(module, path, tokenizer=None, precision=gguf.GGMLQuantizationType.F32):
    """A GPT-2 or Llama model with tied embeddings. The tokenizer, if any, is SmolLM2's."""
    config, is_llama = module.config, module.config.model_type == "llama"
    writer = gguf.GGUFWriter(path, config.model_type)
    writer.add_tokenizer_model("gpt2" if tokenizer else "none")
    if tokenizer:
        add_tokenizer(writer, tokenizer)
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    if is_llama:
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    else:
        writer.add_feed_forward_length(4 * config.hidden_size)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
    kind = gguf.MODEL_ARCH.LLAMA if is_llama else gguf.MODEL_ARCH.GPT2
    names = gguf.get_tensor_name_map(kind, config.num_hidden_layers)
    for name, weight in module.named_parameters():
        weight = weight.detach()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring features, and transformers the halves of a head.
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2)
            weight = weight.flatten(0, 2)
        elif ".c_" in name:
            weight = weight.t()
        name = names.get_name(name.removeprefix("transformer."), (".weight", ".bias"))
        stored = precision if weight.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(
            name, gguf.quantize(weight.contiguous().numpy(), stored), raw_dtype=stored
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_tokenizer(writer, tokenizer):
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    kinds, added = gguf.TokenType, tokenizer.get_added_vocab()
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if token in added else kinds.NORMAL for token in tokens])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)


if __name__ == "__main__":
    model = AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype="float32")
    eight_bits = gguf.GGMLQuantizationType.Q8_0
    write_gguf(model, sys.argv[1], AutoTokenizer.from_pretrained(CHAT_MODEL), eight_bits)
