"""Runs in the peers' environment. `cards` runs the snippets of model cards; `gguf` converts a merged model."""

import contextlib
import io
import json
import re
import sys
from pathlib import Path


def cards(*folders):
    from peft import AutoPeftModelForCausalLM
    from transformers import AutoModelForCausalLM

    found = []
    for folder in map(Path, folders):
        (snippet,) = re.findall(r"(?ms)^```python\n(.*?)^```$", (folder / "README.md").read_text())
        with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(snippet, names := {})
        model, inputs = names["model"], names["inputs"]
        each = {"text": printed.getvalue(), "prompt": inputs["input_ids"][0].tolist(), "reply": names["reply"]}
        stops = names["decoding"].eos_token_id
        forced = (model.generate(**inputs, sequence_bias=[[[stop], 1e4]])[0].tolist() for stop in stops)
        each["forced"] = [tokens[len(each["prompt"]) :] for tokens in forced]
        if (folder / "adapter_config.json").exists():
            loaded = (loader.from_pretrained(folder) for loader in (AutoPeftModelForCausalLM, AutoModelForCausalLM))
            each["found_by_itself"] = all(any("lora_B" in name for name in one.state_dict()) for one in loaded)
        found.append(each)
    print(json.dumps(found))


def gguf(folder, out_file):
    """Stands in for llama.cpp's convert_hf_to_gguf.py, for SmolLM2 and the tiny Gemma 2.

    The tensors' names, the special tokens, the chat template and the card are read by the library that it uses.
    """
    import gguf
    from safetensors.numpy import load_file

    folder = Path(folder)
    config, tokenizer = (json.loads((folder / name).read_text()) for name in ("config.json", "tokenizer.json"))
    is_gemma = config["model_type"] == "gemma2"
    heads, kv_heads, layers = (config[f"num_{n}"] for n in ("attention_heads", "key_value_heads", "hidden_layers"))
    writer = gguf.GGUFWriter(out_file, config["model_type"])
    gguf.Metadata.load(model_path=folder).set_gguf_meta_model(writer)
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_theta", 10_000))

    pieces = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    kinds = {token["content"]: gguf.TokenType.CONTROL for token in tokenizer["added_tokens"]}
    if is_gemma:
        pieces[pieces.index("<0x20>")] = "▁"  # SentencePiece's space.
        kinds |= {piece: gguf.TokenType.BYTE for piece in pieces if piece.startswith("<0x")}
        writer.add_add_space_prefix(False)
        writer.add_key_length(config["head_dim"])
        writer.add_value_length(config["head_dim"])
    writer.add_tokenizer_model("llama" if is_gemma else "gpt2")
    writer.add_tokenizer_pre("default" if is_gemma else "smollm")
    writer.add_token_list(pieces)
    writer.add_token_types([kinds.get(piece, gguf.TokenType.NORMAL) for piece in pieces])
    gguf.SpecialVocab(folder, load_merges=not is_gemma).add_to_gguf(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GEMMA2 if is_gemma else gguf.MODEL_ARCH.LLAMA, layers)
    for name, tensor in load_file(folder / "model.safetensors").items():
        if is_gemma and name.endswith("norm.weight"):
            tensor = tensor + 1
        elif not is_gemma and name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring features, and transformers a head's two halves.
            count = heads if "q_proj" in name else kv_heads
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


{"cards": cards, "gguf": gguf}[sys.argv[1]](*sys.argv[2:])
