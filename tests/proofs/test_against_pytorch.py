import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from transformers import AutoTokenizer

from support.judge.local import Rater
from support.model import tiny
from support.model.chat import Chat
from support.model.export import export_adapter, export_model
from support.model.families import read_spec
from support.model.files import model_folder, read_config
from support.model.loading import load_policy
from support.model.sampling import Plan, sample
from support.sections import SMOLLM2
from tests.helpers import ROOT, logits_of, random_adapters, smoke

pytestmark = pytest.mark.slow
TOKENS = np.random.default_rng(0).integers(5, 270, (4, 40))


def peer(*arguments):
    python = ROOT / ".venv-peers/bin/python"
    done = subprocess.run(
        [python, ROOT / "tests/proofs/peer.py", *arguments],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def peer_logits(tmp_path, **jobs):
    (tmp_path / "jobs.json").write_text(
        json.dumps({n: job | {"tokens": TOKENS.tolist()} for n, job in jobs.items()}, default=str)
    )
    peer("logits", tmp_path / "jobs.json", tmp_path / "logits.npz")
    return np.load(tmp_path / "logits.npz")


@pytest.mark.parametrize(
    ("model", "meshes", "layers", "tolerance"),
    [("tiny-gemma2", [(1, 1), (2, 4), (4, 2)], 0, 1e-4), (SMOLLM2, [(1, 1)], 15, 2e-3)],
)
def test_base_adapter_and_merged_logits_equal_transformers(tmp_path, model, meshes, layers, tolerance):
    ours = []
    for fsdp, tp in meshes:
        settings = smoke(model=model, mesh_fsdp=fsdp, mesh_tp=tp, prompts_per_step=4, eval_batch=4, lora_layers=layers)
        policy = load_policy(settings)
        adapters = random_adapters(policy.network, scale=0.05)
        ours.append([logits_of(policy.network, policy.weights, each, TOKENS) for each in (None, adapters)])
    export_adapter(policy, adapters, settings, tmp_path / "adapter")
    export_model(policy, adapters, tmp_path / "merged")
    base = {"model": policy.folder}
    theirs = peer_logits(
        tmp_path, base=base, peft=base | {"adapter": tmp_path / "adapter"}, merged={"model": tmp_path / "merged"}
    )
    for plain, adapted in ours:
        assert np.abs(plain - adapted).max() > 100 * tolerance
        for name, found in (("base", plain), ("peft", adapted), ("merged", adapted)):
            print(model, name, np.abs(found - theirs[name]).max())
            np.testing.assert_allclose(found, theirs[name], atol=tolerance, err_msg=name)


SAVED = {
    "gemma 3": tiny.CONFIGS["tiny-gemma3-1b"] | {"num_hidden_layers": 3, "rope_local_base_freq": 50, "rope_theta": 900},
    "gemma 3, fused and capped": tiny.CONFIGS["tiny-gemma3"]
    | {"num_hidden_layers": 2, "layer_types": ["full_attention", "sliding_attention"], "num_attention_heads": 4}
    | {"final_logit_softcapping": 3.0},
    "llama 3": tiny.CONFIGS["tiny-llama3"] | {"tie_word_embeddings": False, "rms_norm_eps": 1e-2},
    "qwen 2": tiny.CONFIGS["tiny-qwen2"] | {"rope_theta": 300.0},
    "qwen 3": tiny.CONFIGS["tiny-qwen3"] | {"head_dim": 16, "rope_theta": 300.0},
}
"""Configs in the older spelling. transformers saves them in the newer, in bfloat16 and in several shards."""
PREFIX = TOKENS[0, :7].tolist()
PROMPTS = [PREFIX + row[7 : 7 + length].tolist() for row, length in zip(TOKENS, (1, 4, 11, 25), strict=True)]
NEW_TOKENS = 20


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    """What we compute and what the peers do, under the same names."""
    root, ours, jobs = tmp_path_factory.mktemp("families"), {}, {}
    (root / "save.json").write_text(json.dumps({str(root / name): config for name, config in SAVED.items()}))
    peer("save", root / "save.json")
    for name, config in SAVED.items():
        folder, spec = root / name, read_spec(config)
        assert len(list(folder.glob("*.safetensors"))) > 1
        assert "rope_parameters" in read_config(folder)
        assert vars(read_spec(read_config(folder))) == vars(spec)
        tiny.write_tokenizer(folder, byte_level=name == "qwen 2")
        settings = smoke(model=folder, mesh_tp=spec.widest_tp(4))
        policy = load_policy(settings)
        adapters = random_adapters(policy.network)
        export_adapter(policy, adapters, settings, root / f"{name} adapter")
        export_model(policy, adapters, root / f"{name} merged")
        older = shutil.copytree(folder, root / f"{name} older")
        (older / "config.json").write_text(json.dumps(config))
        jobs[f"{name} base"], jobs[f"{name} merged"] = {"model": older}, {"model": root / f"{name} merged"}
        jobs[name] = {
            "model": folder,
            "adapter": root / f"{name} adapter",
            "prompts": PROMPTS,
            "new_tokens": NEW_TOKENS,
        }
        for key, each in ((f"{name} base", None), (name, adapters)):
            ours[key] = logits_of(policy.network, policy.weights, each, TOKENS)
        ours[f"{name} greedy"] = [
            sample(
                replace(policy, settings=policy.settings.model_copy(update={"merge_for_decoding": merge})),
                adapters,
                PROMPTS,
                Plan(1, 32, NEW_TOKENS, (), tuple(PREFIX)),
            )
            for merge in (False, True)
        ]
    return ours, peer_logits(root, **jobs, judge={"model": model_folder("tiny-gemma3")})


@pytest.mark.parametrize("name", SAVED)
def test_a_familys_logits_greedy_tokens_and_exports_equal_transformers(families, name):
    ours, theirs = families
    assert np.abs(ours[name] - ours[f"{name} base"]).max() > 0.1
    for own, other in ((f"{name} base", f"{name} base"), (name, name), (name, f"{name} merged")):
        print(other, np.abs(ours[own] - theirs[other]).max())
        np.testing.assert_allclose(ours[own], theirs[other], atol=1e-4, err_msg=other)
    wanted = [theirs[f"{name} {index}"].tolist() for index in range(len(PROMPTS))]
    for groups in ours[f"{name} greedy"]:
        assert [only.tokens for (only,) in groups] == wanted


def test_the_gemma_3_judge_equals_transformers_past_its_sliding_window(families):
    rater = Rater("tiny-gemma3", smoke(judge="local"))
    assert TOKENS.shape[1] > 2 * rater.network.spec.layers[0].window
    np.testing.assert_allclose(logits_of(rater.network, rater.weights, None, TOKENS), families[1]["judge"], atol=1e-4)


def test_a_real_tokenizer_gives_the_templates_tokens_and_exact_spans():
    folder, text = model_folder(SMOLLM2, weights=False), "Où est 東京? 🙂 7 + 2"
    chat, reference = Chat(folder), AutoTokenizer.from_pretrained(folder)
    assert (
        chat.ask(text)
        == reference.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True)["input_ids"]
    )
    assert chat.ask("<|im_end|>").count(2) == chat.ask("plain").count(2)
    decoded, spans = chat.decode(chat.encode(text))
    assert decoded == text == "".join(text[start:end] for start, end in dict.fromkeys(spans))
