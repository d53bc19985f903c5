"""What is refused before anything is downloaded, and the mesh that a model is given."""

import json
import shutil
import subprocess
import sys

import huggingface_hub
import kagglehub
import pytest
from typer.testing import CliRunner

from support.cli import app
from support.errors import UserError
from support.model.families import PUBLISHED, published_config
from support.model.files import model_folder
from support.model.loading import load_policy
from support.model.tiny import CONFIGS
from support.run.choices import SUITED, choose
from tests.helpers import smoke

YARN = {"rope_type": "yarn", "factor": 4.0}


@pytest.fixture(autouse=True)
def fetched(monkeypatch, tmp_path):
    """The files asked for. Only Kaggle's `me/odd` has any: a config.json of an unknown family."""
    asked = []

    def download(name, path=None):
        asked.append(path)
        if not name.startswith("me/odd"):
            raise OSError
        (tmp_path / path).write_text('{"model_type": "mistral"}')
        return tmp_path / path

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(kagglehub, "model_download", download)
    return asked


def folder_with(tmp_path, config):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(json.dumps(config))
    return str(tmp_path / "model")


@pytest.mark.parametrize(
    ("model", "change", "reason"),
    [
        ("tiny-qwen2", {"rope_scaling": {"type": "yarn", "factor": 4.0}}, "yarn"),
        ("tiny-qwen3", {"rope_parameters": YARN}, "yarn"),
        ("tiny-gemma3", {"rope_parameters": {"sliding_attention": YARN}}, "yarn"),
        ("tiny-qwen2", {"use_sliding_window": True}, "use_sliding_window"),
        ("tiny-qwen3", {"layer_types": ["full_attention", "sliding_attention"]}, "sliding_attention"),
        ("tiny-qwen3", {"model_type": "qwen3_moe"}, "qwen3_moe.*Gemma 2.*Qwen 3"),
        ("tiny-qwen3", {"num_experts": 8}, "num_experts"),
        ("tiny-qwen3", {"quantization_config": {"quant_method": "fp8"}}, "quantised"),
        ("tiny-qwen3", {"attention_bias": True}, "attention_bias"),
        ("tiny-qwen2", {"architectures": ["Qwen2ForSequenceClassification"]}, "causal"),
        ("tiny-llama3", {"hidden_act": "gelu"}, "hidden_act"),
        ("tiny-llama3", {"mlp_bias": True}, "mlp_bias"),
        ("tiny-llama3", {"partial_rotary_factor": 0.5}, "part of each head"),
        ("tiny-llama3", {"rope_scaling": {"rope_type": "llama3"}}, "lacks 'low_freq_factor'"),
        ("tiny-llama3", {"rope_scaling": "yes"}, "wrong kind"),
        ("tiny-gemma3", {"tie_word_embeddings": False}, "tie_word_embeddings"),
        ("tiny-gemma3", {"use_bidirectional_attention": True}, "bidirectional"),
        ("tiny-gemma2", {"rms_norm_eps": 1e-5}, "rms_norm_eps"),
    ],
)
def test_what_would_be_computed_wrongly_is_refused(model, change, reason, tmp_path):
    with pytest.raises(UserError, match=f"model is not supported: .*{reason}"):
        choose("smoke", {"model": folder_with(tmp_path, CONFIGS[model] | change)})


@pytest.mark.parametrize("role", ["model", "judge_model", "eval_judge_model"])
def test_settings_refuses_a_policy_or_judge_by_its_config_alone(role, fetched):
    sets = ["--set", "judge=local", "--set", f"{role}=kaggle:me/odd/transformers/7b/1"]
    done = CliRunner().invoke(app, ["settings", "--profile", "kaggle", *sets])
    assert "'mistral'" in str(done.exception)
    assert set(fetched) == {"config.json"}


def test_a_model_that_cannot_be_fetched_yet_is_only_noted():
    done = CliRunner().invoke(app, ["settings", "--profile", "kaggle", "--set", "model=me/private"])
    assert json.loads(done.stdout)["mesh_tp"] == 4
    assert "me/private could not be checked yet" in done.stderr


def test_gemma_3_with_a_vision_tower_only_judges():
    assert choose("kaggle", {"judge": "local"}).unchecked == []
    with pytest.raises(UserError, match="can judge, but cannot be trained"):
        choose("kaggle", {"model": "google/gemma-3-12b-it"})


@pytest.mark.parametrize(
    ("given", "mesh"),
    [
        ({}, (2, 4)),
        ({"model": "meta-llama/Llama-3.2-3B-Instruct"}, (2, 4)),
        ({"model": "kaggle:qwen-lm/qwen-3/transformers/0.6b/1"}, (2, 4)),
        ({"model": "Qwen/Qwen2.5-1.5B-Instruct"}, (4, 2)),
        ({"model": "kaggle:google/gemma-3/transformers/gemma-3-1b-it/1"}, (8, 1)),
        ({"model": "google/gemma-3-1b-it", "judge": "local"}, (4, 1)),
        ({"model": "google/gemma-3-1b-it", "judge": "local", "mesh_fsdp": 2}, (1, 1)),
    ],
)
def test_a_well_known_model_gets_its_mesh_offline(given, mesh, fetched):
    assert choose("kaggle", given).settings.policy_mesh_shape == mesh
    assert fetched == []


def test_only_a_publishers_own_name_has_published_sizes():
    assert published_config("Qwen/Qwen3-0.6B") is PUBLISHED["qwen3-0.6b"]
    assert not any(map(published_config, ["Qwen/Qwen3-0.6B-FP8", "me/Qwen3-0.6B", "kaggle:google/gemma-2/flax/2b"]))


def test_what_the_user_named_is_never_changed():
    with pytest.raises(UserError, match=r"1 key/value heads.*Set it to 1"):
        choose("smoke", {"model": "tiny-gemma3-1b", "mesh_tp": 4})
    with pytest.raises(UserError, match="8x1 mesh here, so eval_batch must be a multiple of 8"):
        choose("smoke", {"model": "tiny-gemma3-1b", "eval_batch": 2})


def test_the_mesh_follows_the_model_until_the_run_starts_and_then_stays(tmp_path):
    model = folder_with(tmp_path, CONFIGS["tiny-gemma3-1b"])
    assert choose("smoke", {"model": "tiny-qwen2"}, "notebook 01").open().settings.policy_mesh_shape == (4, 2)
    first = choose("smoke", {"model": model}, "notebook 01")
    assert first.set_by[SUITED] == {"mesh_fsdp": 8, "mesh_tp": 1, "prompts_per_step": 8, "eval_batch": 8}
    run = first.open()
    (run.checkpoints / "2").mkdir(parents=True)
    for source in ("notebook 05", "the command line", "notebook 06"):
        again = choose("smoke", {"model": model}, source)
        assert (again.open().settings, again.sources["prompts_per_step"], again.kept) == (run.settings, SUITED, [])
    smaller = choose("smoke", {"model": model, "mesh_fsdp": 1, "mesh_tp": 1}).open().settings
    assert (smaller.policy_mesh_shape, smaller.prompts_per_step) == ((1, 1), 8)
    (tmp_path / "model").rename(tmp_path / "unmounted")
    assert choose("smoke", {}, "notebook 06").open().settings == smaller


def test_beginning_a_notebook_and_choosing_import_neither_jax_nor_a_hub():
    code = (
        "import sys, support.notebook, support.evaluation.plots; from support.run.choices import choose; "
        "choose('kaggle', {'judge': 'local'}); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"jax", "tunix", "kagglehub", "huggingface_hub"} & set(modules)


def test_a_model_that_is_not_one_gets_a_sentence(tmp_path):
    folder = shutil.copytree(model_folder("tiny-gemma2"), tmp_path / "model")
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:50_000])
    with pytest.raises(UserError, match="are damaged"):
        load_policy(smoke(model=folder))
    (folder / "config.json").rename(folder / "adapter_config.json")
    for model, message in ((str(folder), "Name it in start_from"), ("./no/such/folder", "There is no folder")):
        with pytest.raises(UserError, match=message):
            load_policy(smoke(model=model))
