"""The experiment's task and model: chains of additions and subtractions, and a tiny transformer pretrained on them.

Pretraining stops early, so that the model often slips and there is something left for GRPO to teach.
"""

import itertools
import json
import random
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import safetensors.numpy
import tokenizers

from support.data.generated import DOMAIN
from support.model import tiny
from support.model.loading import load_policy
from support.model.network import Weights
from support.records import Prompt
from support.reward.examples import tagged
from support.settings import load_settings

LARGEST = 20
SPLITS = ("test", "tuning", "train", "train", "train")
PRETRAINING_LENGTHS = (1, 2, 3, 4, 5, 6)
BATCH, WIDTH = 64, 56
STOP_AT = 0.55
"""Pretraining ends once this share of its recent solutions would be written without a slip."""

_TAGS = ["<reasoning>", "</reasoning><answer>", "</answer>"]
_WORDS = [*tiny.SPECIAL_TOKENS[:3], *_TAGS, " + ", " - ", " = ", "?", "\n", *map(str, range(LARGEST + 1))]
CONFIG: dict[str, Any] = tiny.CONFIGS["tiny-llama"] | {
    "vocab_size": len(_WORDS),
    "num_hidden_layers": 3,
    "hidden_size": 64,
    "intermediate_size": 192,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "rope_theta": 1000,
}
SETTINGS = {"template": "{question}", "worked_example": False, "lora_layers": 0}


def make_chain(rng: random.Random, length: int) -> Prompt:
    """`length` operations, with every result between 0 and LARGEST."""
    total = rng.randint(2, LARGEST)
    question, lines = str(total), []
    for _ in range(length):
        term = rng.choice([n for size in range(2, 10) for n in (size, -size) if 0 <= total + n <= LARGEST])
        operation = f" {'+' if term > 0 else '-'} {abs(term)}"
        lines.append(f"{total}{operation} = {total + term}")
        question, total = question + operation, total + term
    return Prompt(
        prompt=f"{question} = ?", answer=str(total), reference="\n".join(lines), domain=DOMAIN, difficulty=length
    )


def chains(split: str, lengths: Sequence[int], seed: int) -> Iterator[Prompt]:
    """Endless, taking the lengths in turn. A chain's text alone decides its split."""
    rng = random.Random(f"{split} {seed}")
    for length in itertools.cycle(lengths):
        made = (make_chain(rng, length) for _ in itertools.count())
        # A single operation is a fact of the addition table, which every split needs.
        yield next(p for p in made if length == 1 or SPLITS[zlib.crc32(p.prompt.encode()) % len(SPLITS)] == split)


def _write_tokenizer(folder: Path) -> None:
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(_WORDS)}, "<pad>"))
    pieces = tokenizers.Regex("|".join([r"\d+", " [-+=] ", *_TAGS, r"[\s\S]"]))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Split(pieces, "isolated")
    tokenizer.decoder = tokenizers.decoders.Fuse()
    tokenizer.add_special_tokens(_WORDS[:3])
    tokenizer.save(str(folder / "tokenizer.json"))
    template = (
        "{{ bos_token }}{% for turn in messages %}{{ turn.content }}"
        "{% if turn.role == 'assistant' %}{{ eos_token }}{% endif %}{% endfor %}"
    )
    config = folder / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"chat_template": template}))


def _in_hub_format(weights: Weights) -> dict[str, np.ndarray]:
    named = {"embed_tokens": weights.non_layer["embedder/input_embedding"], "norm": weights.non_layer["final_norm/w"]}
    for index, layer in enumerate(weights.layers):
        for path, array in layer.items():
            name = path.rpartition("/")[0].replace("attn/", "self_attn.").replace("/", ".")
            flat = array.reshape(-1, array.shape[-1]) if "o_proj" in name else array.reshape(len(array), -1)
            named[f"layers.{index}.{name}"] = flat.T if array.ndim > 1 else array
    return {f"model.{name}.weight": np.ascontiguousarray(array) for name, array in named.items()}


def pretrain(folder: Path, quitters: int = 0) -> None:
    """Write the model into `folder` in the hub's format, unless it is there already.

    In each batch, `quitters` solutions stop early and answer with their last result, so that the model can too.
    """
    if (folder / "pretraining.json").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    tiny.write_random(folder, CONFIG, scale=0.05)
    _write_tokenizer(folder)
    policy = load_policy(load_settings("laptop", SETTINGS | {"model": str(folder)}))
    network, chat = policy.network, policy.chat
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(optax.linear_schedule(0, 3e-3, 50)))

    def loss(weights: Weights, tokens: jax.Array, taught: jax.Array) -> tuple[jax.Array, jax.Array]:
        positions = jnp.broadcast_to(jnp.arange(WIDTH), (BATCH, WIDTH))
        hidden, _ = network.hidden(weights, None, tokens[:, :-1], positions, jnp.tri(WIDTH, dtype=bool)[None])
        logits = network.logits(weights.non_layer, hidden)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:])
        flawless = ((logits.argmax(axis=-1) == tokens[:, 1:]) | ~taught).all(axis=1)
        return losses.mean(where=taught), flawless[quitters:].mean()

    @jax.jit
    def step(weights: Weights, state: Any, tokens: jax.Array, taught: jax.Array) -> tuple[Weights, Any, jax.Array]:
        gradient, flawless = jax.grad(loss, has_aux=True)(weights, tokens, taught)
        updates, state = optimizer.update(gradient, state)
        return optax.apply_updates(weights, updates), state, flawless

    weights, state, recent = policy.weights, optimizer.init(policy.weights), [0.0] * 10
    rng = random.Random(0)
    for batch in itertools.batched(chains("train", PRETRAINING_LENGTHS, -1), BATCH):
        tokens, taught = np.zeros((BATCH, WIDTH + 1), np.int32), np.zeros((BATCH, WIDTH), bool)
        for row, chain in enumerate(batch):
            asked = chat.ask(chain)
            lines = (chain.reference or "").split("\n")
            work = "\n".join(lines[: rng.randint(1, len(lines))] if row < quitters else lines)
            whole = [*asked, *chat.encode(tagged(work, work.rpartition(" ")[2])), *chat.stop_tokens]
            tokens[row, : len(whole)], taught[row, len(asked) - 1 : len(whole) - 1] = whole, True
        weights, state, flawless = step(weights, state, tokens, taught)
        recent.append(float(flawless))
        if np.mean(recent[-10:]) >= STOP_AT:
            break
    tensors = _in_hub_format(jax.device_get(weights))
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    report = {"steps": len(recent) - 10, "parameters": sum(tensor.size for tensor in tensors.values())}
    (folder / "pretraining.json").write_text(json.dumps(report))
