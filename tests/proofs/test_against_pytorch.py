import json
import os
import subprocess

import numpy as np
import pytest
from transformers import AutoTokenizer

from support.model.chat import Chat
from support.model.export import export_adapter, export_model
from support.model.files import model_folder
from support.model.loading import load_policy
from support.model.rater import Rater
from support.settings import SMOLLM2
from tests.helpers import ROOT, logits_of, random_adapters, smoke

pytestmark = pytest.mark.slow
TOKENS = np.random.default_rng(0).integers(5, 270, (4, 40))


def peer(*arguments):
    python = ROOT / ".venv-peers/bin/python"
    done = subprocess.run(
        [python, ROOT / "tests/proofs/peer.py", *arguments],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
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


def test_the_gemma_3_judge_equals_transformers_past_its_sliding_window(tmp_path):
    rater = Rater("tiny-gemma3", smoke(judge="local"))
    assert TOKENS.shape[1] > 2 * rater.network.architecture.windows[0]
    theirs = peer_logits(tmp_path, judge={"model": model_folder("tiny-gemma3")})["judge"]
    np.testing.assert_allclose(logits_of(rater.network, rater.weights, None, TOKENS), theirs, atol=1e-4)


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


def test_the_reward_drives_a_real_trl_step(tmp_path):
    output = peer("trl", model_folder("tiny-llama"), ROOT / "params/reward", tmp_path)
    advantages = np.reshape(json.loads(output.splitlines()[-1]), (2, 4))
    assert advantages.any()
    np.testing.assert_allclose(advantages.sum(axis=1), 0, atol=1e-3)
