"""Exported folders in transformers, PEFT and llama.cpp, used as their cards and docs/export.md say."""

import contextlib
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import httpx
import pytest

from support.evaluation.stored_run import export
from support.model.files import model_folder
from support.model.loading import fresh_adapters, load_policy
from support.model.sampling import sample
from support.run import checkpoints
from support.run.folder import RunFolder
from support.sections import SMOLLM2
from support.training.learner import Learner
from support.training.validation import evaluation_plan
from tests.helpers import ROOT, random_adapters, smoke

pytestmark = pytest.mark.slow
LLAMA = ROOT / ".llama.cpp/bin"
needs_llama_cpp = pytest.mark.skipif(not LLAMA.exists(), reason="`make llama-cpp` needs micromamba or conda")
# With its usual half-precision cache, llama.cpp may break a near tie the other way.
EXACT = {"CACHE_TYPE_K": "f32", "CACHE_TYPE_V": "f32", "FLASH_ATTN": "off", "THREADS": "1", "CTX_SIZE": "1024"}
LLAMA_ENVIRONMENT = os.environ | {f"LLAMA_ARG_{name}": value for name, value in EXACT.items()}
NEW_TOKENS = 16
PROMPTING = {
    "template": 'Show your "work" \\ {in} <reasoning> and <answer>, café.\n\n{question}',
    "system_prompt": "It's {{ not }} Jinja.",
    "worked_example": True,
    "question": "Ann's 7 pens and 2 more: how many?",
    "max_prompt_tokens": 448,
    "max_new_tokens": NEW_TOKENS,
}


class Exported(NamedTuple):
    root: Path
    prompt: list[int]
    reply: list[int]
    text: str
    stop_tokens: tuple[int, ...]


def exported(folder, scale, **overrides):
    """A run with random adapters, exported, and our own greedy answer to its card's question."""
    settings = smoke(run_dir=folder, mesh_fsdp=1, mesh_tp=1, **PROMPTING, **overrides)
    run, policy = RunFolder.open(settings), load_policy(settings)
    adapters = random_adapters(policy.network, scale=scale)
    state = Learner(policy, settings).start(adapters)
    checkpoints.save(run, policy.network, checkpoints.Checkpoint(state, None, checkpoints.Progress(step=1)))
    export(run, policy, 1, adapters, merged=True)
    prompt = policy.chat.ask(settings.question)
    ours, plain = (
        sample(policy, each, [prompt], evaluation_plan(policy, settings))[0][0]
        for each in (adapters, fresh_adapters(policy.network, 0))
    )
    assert ours.tokens != plain.tokens
    text = policy.chat.read(ours)[0].text
    return Exported(folder / "export", prompt, list(ours.tokens), text, policy.chat.stop_tokens)


def gemma_in(folder):
    """Its base is a relative folder, whose own decoding samples, punishes repeats and runs past a turn's end."""
    base = shutil.copytree(model_folder("tiny-gemma2"), folder / "base")
    (base / "generation_config.json").write_text('{"do_sample": true, "repetition_penalty": 9.0, "eos_token_id": 1}')
    with contextlib.chdir(folder):
        return exported(folder / "gemma", 1.0, model="base")


def peer(*arguments):
    script = [ROOT / ".venv-peers/bin/python", ROOT / "tests/proofs/export_peer.py"]
    done = subprocess.run([*script, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def documented(program):
    """The command in docs/export.md that runs this program of llama.cpp."""
    (line,) = re.findall(rf"(?m)^{program} .*", (ROOT / "docs/export.md").read_text())
    return [LLAMA / program, *shlex.split(line, comments=True)[1:]]


@contextlib.contextmanager
def llama_server(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command, log = [*documented("llama-server"), "--port", str(port)], folder / "server.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, env=LLAMA_ENVIRONMENT, stdout=output, stderr=output) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as client,
    ):
        try:
            while True:
                assert process.poll() is None, log.read_text()[-3000:]
                with contextlib.suppress(httpx.ConnectError):
                    if client.get("/health").is_success:
                        break
                time.sleep(0.2)
            yield lambda path, **body: client.post(path, json=body).raise_for_status().json()
        finally:
            process.kill()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    yield {"gemma": gemma_in(folder), "smollm2": exported(folder / "smollm2", 0.04, model=SMOLLM2, lora_layers=4)}
    shutil.rmtree(folder)


def test_each_cards_snippet_gives_our_greedy_answer(models):
    jobs = [(name, kind) for name in models for kind in ("adapter", "merged")]
    results = json.loads(peer("cards", *(models[name].root / kind for name, kind in jobs)).splitlines()[-1])
    for (name, kind), theirs in zip(jobs, results, strict=True):
        ours = models[name]
        assert (theirs["prompt"], theirs["reply"]) == (ours.prompt, ours.reply), (name, kind)
        assert theirs["forced"] == [[stop] for stop in ours.stop_tokens], (name, kind)
        assert kind == "merged" or theirs["found_by_itself"]
        if name == "smollm2":  # The tiny model writes random bytes, which are no text.
            assert theirs["text"] == ours.text + "\n"


@needs_llama_cpp
@pytest.mark.parametrize("name", ["gemma", "smollm2"])
def test_llama_cpp_gives_our_prompt_and_our_greedy_answer(models, name):
    ours, turns = models[name], [{"role": "user", "content": PROMPTING["question"]}]
    peer("gguf", ours.root / "merged", ours.root / "model.gguf")
    with llama_server(ours.root) as post:
        rendered = post("/apply-template", messages=turns)["prompt"]
        assert post("/tokenize", content=rendered, add_special=True)["tokens"] == ours.prompt
        ended = post("/v1/chat/completions", messages=turns, max_tokens=4, logit_bias=[[ours.stop_tokens[0], 1e4]])
        assert (ended["choices"][0]["finish_reason"], ended["usage"]["prompt_tokens"]) == ("stop", len(ours.prompt))
        if name == "gemma":
            return
        answer = post("/v1/chat/completions", messages=turns, max_tokens=NEW_TOKENS)
        assert answer["choices"][0]["message"]["content"] == ours.text
    command = [*documented("llama-cli")[:-1], PROMPTING["question"], "--n-predict", str(NEW_TOKENS)]
    done = subprocess.run(
        command, cwd=ours.root, env=LLAMA_ENVIRONMENT, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert ours.text.strip() in done.stdout, done.stderr[-3000:]
