"""What an exported folder holds, and what its card says. tests/proofs/test_export.py runs it in other programs."""

import ast
import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from transformers import AutoTokenizer, GenerationConfig
from tunix.sft.checkpoint_manager import CheckpointManager

from support.data.generated import ONE_STEP_EXAMPLE
from support.data.mix import build_mix
from support.evaluation import heldout
from support.evaluation.card import model_card, recipe_of, without_folders
from support.evaluation.stored_run import export
from support.model.chat import Chat
from support.model.files import Base, describe_base
from support.records import Completion
from support.run.folder import RunFolder
from support.sections import SMOLLM2
from support.training.prompts import save_mix
from tests.helpers import files_in, random_adapters, smoke
from tests.training.test_against_tunix import stock_models, variables

NOT_EVALUATED = "This step has not been evaluated."
GEMMA_ON_KAGGLE = "google/gemma-2/transformers/gemma-2-2b-it/2"
LLAMA_ON_KAGGLE = "metaresearch/llama-3.2/transformers/1b-instruct/1"


@pytest.fixture
def run(tmp_path):
    """A finished run with steps 2 and 4. An export is handed its adapters, so the checkpoints can be empty."""
    run = RunFolder.open(smoke(run_dir=tmp_path / "run"))
    save_mix(run, build_mix(run.settings, lambda _: 1))
    for step in (2, 4):
        (run.checkpoints / str(step)).mkdir(parents=True)
        run.record([], {"step": step, "reward_version": "v"})
    run.note(ending={"reason": "finished"})
    return run


def export_step(run, policy, step, merged=False):
    export(run, policy, step, random_adapters(policy.network, step), merged)
    return run.path / "export"


def card_for(run, base=Base("tiny"), evaluation=None, opening="", **settings):  # noqa: B008
    run.note(settings=run.manifest["settings"] | settings)
    provenance = {"step": 4, "base": dataclasses.asdict(base), "opening": opening}
    return model_card(RunFolder.read(run.path), provenance, evaluation, False)


def blocks(card, language):
    return [token.content for token in MarkdownIt().parse(ModelCard(card).text) if token.info == language]


def evaluate(run, step):
    items = [
        heldout.Item(prompt, Completion(text="?"), Completion(text=f"<answer>{prompt.answer}</answer>"))
        for prompt in run.prompts("heldout")
    ]
    return heldout.evaluate(run, step, items)


def test_nothing_of_the_bases_prompting_or_sampling_is_exported(policy, run, tmp_path):
    base = shutil.copytree(policy.folder, tmp_path / "base")
    theirs = json.loads((base / "tokenizer_config.json").read_text())["chat_template"]
    (base / "chat_template.jinja").write_text(theirs)
    (base / "chat_template.json").write_text(json.dumps({"chat_template": theirs}))
    (base / "generation_config.json").write_text('{"do_sample": true, "repetition_penalty": 1.3, "eos_token_id": 1}')
    (base / "model.safetensors.index.json").write_text("{}")
    chat = Chat(base, "Think, then: {question}", ONE_STEP_EXAMPLE, system_prompt="Be brief.")
    root = export_step(run, dataclasses.replace(policy, folder=base, chat=chat), 4, merged=True)
    for folder in (root / "adapter", root / "merged"):
        tokenizer, decoding = AutoTokenizer.from_pretrained(folder), GenerationConfig.from_pretrained(folder)
        asked = tokenizer.apply_chat_template([{"role": "user", "content": "Why?"}], add_generation_prompt=True)
        assert asked["input_ids"] == chat.ask("Why?")
        assert json.loads((folder / "tokenizer_config.json").read_text())["chat_template"] == chat.as_jinja()
        assert tokenizer.convert_ids_to_tokens(decoding.eos_token_id) == ["<end_of_turn>", "<eos>"]
        assert (decoding.do_sample, decoding.repetition_penalty) == (False, 1)
        assert not (folder / "chat_template.json").exists()
        for name in ("config.json", "model.safetensors", "model.safetensors.index.json"):
            assert (folder / name).exists() == (folder.name == "merged")


def test_an_earlier_export_leaves_nothing_and_the_users_files_stay(policy, run):
    root = export_step(run, policy, 4, merged=True)
    stale = ["adapter/config.json", "merged/chat_template.json", "merged/model-00002-of-00002.safetensors"]
    for name in (*stale, "adapter/LICENSE"):
        (root / name).touch()
    export_step(run, policy, 2)
    assert [name for name in (*stale, "adapter/LICENSE") if (root / name).exists()] == ["adapter/LICENSE"]
    assert [str(path.relative_to(root)) for path in root.glob("*/checkpoints/actor/*/*/")] == [
        "adapter/checkpoints/actor/2/model_params"
    ]
    assert len(files_in(root / "adapter")) < 40


def test_tunix_restores_the_exported_step_from_the_launchers_archive(policy, run, tmp_path):
    export_step(run, policy, 4)
    root = export_step(run, policy, 2)
    shutil.unpack_archive(shutil.make_archive(str(root / "adapter"), "zip", root / "adapter"), tmp_path / "download")
    _, actor = stock_models(policy, run.settings)
    manager = CheckpointManager(str(tmp_path / "download/checkpoints/actor"))
    assert manager.maybe_restore(actor, restore_only_lora_params=True)[0] == 2
    wanted = random_adapters(policy.network, 2)
    assert len(variables(actor)) == sum(map(len, wanted.values()))
    for name, layer, variable in variables(actor):
        np.testing.assert_array_equal(variable.get_value(), np.asarray(wanted[name])[layer])


def test_the_cards_give_results_only_for_the_step_that_was_evaluated(policy, run):
    def cards():
        found = [path.read_text() for path in sorted(run.path.glob("export/*/README.md"))]
        return [(NOT_EVALUATED in card, "from 0.0% to 100.0% on 4 held-out" in card) for card in found]

    evaluate(run, 2)
    assert not (run.path / "export").exists()
    export_step(run, policy, 4, merged=True)
    assert cards() == [(True, False)] * 2
    evaluate(run, 4)
    assert cards() == [(False, True)] * 2
    export_step(run, policy, 4)
    assert cards() == [(False, True)] * 2
    (run.path / "evaluation.json").write_text("{")
    export_step(run, policy, 4)
    assert cards() == [(True, False)] * 2


def test_a_relative_base_loads_from_anywhere_and_the_card_has_no_path(policy, run, tmp_path, monkeypatch):
    shutil.copytree(policy.folder, tmp_path / "private/base")
    monkeypatch.chdir(tmp_path)
    run = RunFolder(run.path, run.settings.model_copy(update={"model": "private/base"}))
    root = export_step(run, dataclasses.replace(policy, folder=Path("private/base")), 4)
    config = json.loads((root / "adapter/adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == str(tmp_path / "private/base")
    assert [str(name) for name, data in files_in(root).items() if b"private" in data] == ["adapter/adapter_config.json"]


@pytest.mark.parametrize(
    ("model", "hub_id", "licence", "loads"),
    [
        (SMOLLM2, SMOLLM2, "apache-2.0", repr(SMOLLM2)),
        (f"kaggle:{GEMMA_ON_KAGGLE}", "google/gemma-2-2b-it", "gemma", "'google/gemma-2-2b-it'"),
        (f"kaggle:{LLAMA_ON_KAGGLE}", None, None, f"kagglehub.model_download({LLAMA_ON_KAGGLE!r})"),
        ("somebody/gemma-2-tuned", "somebody/gemma-2-tuned", None, "'somebody/gemma-2-tuned'"),
        ("tiny-gemma2", None, None, "PeftConfig.from_pretrained(folder).base_model_name_or_path"),
    ],
)
def test_the_card_says_of_the_base_only_what_is_known(run, tmp_path, model, hub_id, licence, loads):
    base = describe_base(model, tmp_path)
    matter = ModelCard(card := card_for(run, base)).data
    assert (base.licence, matter.base_model, matter.library_name) == (licence, hub_id, "peft")
    assert (matter.license, "not known here" in card) == ("gemma" if licence == "gemma" else None, not licence)
    assert f"\nbase = {loads}\n" in blocks(card, "python")[0]


@pytest.mark.parametrize(
    ("text", "licence"),
    [
        ("---\nlicense: mit\n---\nHello", "mit"),
        ("---\nlicense: other\nlicense_name: acme\n---\n", "acme"),
        ("Hello\n---\nlicense: mit\n---\n", None),
        ("---\n[\n---\n", None),
        ("", None),
    ],
)
def test_a_folders_own_card_gives_its_licence(tmp_path, text, licence):
    (tmp_path / "README.md").write_text(text)
    assert describe_base(str(tmp_path), tmp_path).licence == licence


def test_a_users_text_stays_text(run):
    text = "\"'''\\\n```\n---\n<script>{{ 7 * 7 }}</script> `x` é\n````\n# Title"
    run.note(functions={"loss_fn": {"name": "`<b>`", "hash": "abc"}}, data={"licences": {"<i>`.csv": "your own terms"}})
    card = card_for(
        run, Base(text), opening="<think>\n", question=text, system_prompt=text, template=text + "{question}"
    )
    (snippet,), (recipe,) = blocks(card, "python"), map(yaml.safe_load, blocks(card, "yaml"))
    constants = {node.value for node in ast.walk(ast.parse(snippet)) if isinstance(node, ast.Constant)}
    assert {text, "<think>\n"} <= constants
    assert (recipe["system_prompt"], recipe["template"]) == (text, text + "{question}")
    page = MarkdownIt().render(ModelCard(card).text)
    assert (page.count("<h1>"), [tag for tag in ("<script>", "<b>", "<i>") if tag in page]) == (1, [])


def test_the_card_names_the_data_and_keeps_addresses_paths_and_source_to_itself(run):
    evaluation = evaluate(run, 4) | {"judge": "local /home/private/judge", "unscored": {"private.example failed": 3}}
    evaluation["metrics"]["win_rate"] = evaluation["metrics"]["correct"]
    run.note(
        data={"licences": {"/home/private/mine.csv": "your own terms", "ARC (allenai/ai2_arc)": "CC BY-SA 4.0"}},
        functions={"loss_fn": {"name": "my_loss", "source": "key = 'private'", "hash": "abc123"}},
        earlier_settings=[{"until_step": 2, "settings": {"judge": "gemini", "reward_url": "http://private.example"}}],
    )
    paths = dict.fromkeys(("start_from", "sources_dir", "reward_dir", "backup_dir", "judge_model"), "/home/private/it")
    card = card_for(
        run,
        evaluation=evaluation,
        prompts_file="private/mine.csv",
        judge_url="http://private.example/v1",
        judge_extra_body={"user": "private"},
        **paths,
    )
    assert "private" not in card
    assert ModelCard(card).data.datasets == ["allenai/ai2_arc"]
    for shown in ("`mine.csv`", "CC BY-SA 4.0", "`my_loss`", "abc123", "Unscored: 3", "Steps 1 to 2", "Gemini API"):
        assert shown in card


@pytest.mark.parametrize("name", ["hf:openai/gsm8k:main", "gym:" + "countdown," * 40, "meta-llama/Llama-3.1-8B"])
def test_a_public_name_stays_whole(name):
    assert without_folders(name) == name


def test_the_recipe_leaves_out_data_settings_that_had_no_part():
    def shown(**settings):
        return set(recipe_of({"settings": smoke(**settings).model_dump(mode="json")}, 1)[0])

    assert {"prompt_count", "data"} <= shown() - shown(prompts_file="mine.csv")
    assert "open_ended_share" in shown(data="mix") - shown()


def test_the_recipe_is_that_of_the_sessions_that_trained_the_step():
    changes = [{"until_step": 2, "settings": {"judge": "none"}}, {"until_step": 4, "settings": {"judge": "gemini"}}]
    manifest = {"settings": smoke().model_dump(mode="json") | {"judge": "openai"}, "earlier_settings": changes}
    found = {step: recipe_of(manifest, step) for step in (2, 3, 5)}
    assert {step: (recipe["judge"], earlier) for step, (recipe, earlier) in found.items()} == {
        2: ("none", {}),
        3: ("gemini", {2: {"judge": "none"}}),
        5: ("openai", {2: {"judge": "none"}, 4: {"judge": "gemini"}}),
    }
