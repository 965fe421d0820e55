"""A policy file from somebody else chooses no code, and cannot exhaust the machine by its size."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import gymnasium
import keras
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

import qcade
from envs.settings import InputError
from runners.storage import archives
from runners.storage.policies import load_policy, save_policy
from runners.training.build import build_agent
from runners.training.checks import probe_config

THEIR_MODULE = """
import gymnasium
gymnasium.register("Theirs-v0", "gymnasium.envs.classic_control:CartPoleEnv")
class Shaping(gymnasium.Wrapper):
    pass
"""


def with_plugin(plugin):
    __import__(plugin)
    return CartPoleEnv()


gymnasium.register("Plugins-v0", with_plugin)


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    path = tmp_path_factory.mktemp("policy") / "policy.keras"
    save_policy(build_agent(probe_config("dqn", "CartPole-v1", {"Gym.kwargs": None}), None), 0, path)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def forge(members, tmp_path, monkeypatch):
    """Writes policy.keras with changes. Their module can be imported, and is not loaded yet."""
    (tmp_path / "their_module.py").write_text(THEIR_MODULE)
    monkeypatch.syspath_prepend(tmp_path)

    def write(bindings=None, layer=None, card=None, more=None, compression=zipfile.ZIP_DEFLATED):
        fields, model = json.loads(members["qcade.json"]), json.loads(members["config.json"])
        fields["bindings"] |= bindings or {}
        model["config"]["layers"][1] |= layer or {}
        changed = {"qcade.json": json.dumps(fields | (card or {})), "config.json": json.dumps(model)}
        with zipfile.ZipFile(tmp_path / "policy.keras", "w", compression) as archive:
            for name, content in (members | changed | (more or {})).items():
                archive.writestr(name, content)
        return tmp_path / "policy.keras"

    yield write
    sys.modules.pop("their_module", None)
    gymnasium.registry.pop("Theirs-v0", None)


EVAL = ("--eval", "--no_video", "--episodes=1")
IMPORTING = {
    "game": {"game": "their_module:Theirs-v0"},
    "kwargs": {"game": "Plugins-v0", "kwargs": {"plugin": "their_module"}},
    "wrapper": {"wrappers": ["FlattenObservation", ["their_module.Shaping", {}]]},
}


@pytest.mark.parametrize("as_level", [False, True])
@pytest.mark.parametrize("way", IMPORTING)
def test_a_policy_imports_only_when_allowed(way, as_level, forge, cli):
    bindings = {f"Gym.{field}": value for field, value in IMPORTING[way].items()}
    policy = f"--checkpoint={forge({'Experiment.eval_levels': [IMPORTING[way]]} if as_level else bindings)}"
    assert "--allow_imports" in cli(*EVAL, policy, status=2).err
    assert "their_module" not in sys.modules
    cli(*EVAL, policy, "--allow_imports")
    assert "their_module" in sys.modules


def test_what_the_user_names_is_their_own_choice(forge, cli):
    policy = forge({"Gym.game": "their_module:Theirs-v0"})
    cli(*EVAL, f"--checkpoint={policy}", "--game=their_module:Theirs-v0")


def test_a_run_folder_vouches_for_no_policy_in_it(forge, cli):
    Path("run").mkdir()
    shutil.move(forge({"Gym.wrappers": ["their_module.Shaping"]}), "run/latest.keras")
    record = {"format": 1, "status": "finished", "step": 0, "steps": 1, "seed": 0, "protocol": {}}
    Path("run/run.json").write_text(json.dumps(record | {"agent": "dqn", "game": "CartPole-v1"}))
    for flags in (["--run_dir=run"], ["--checkpoint=run"], ["--run_dir=run", "--checkpoint=run/latest.keras"]):
        assert "--allow_imports" in cli(*EVAL, *flags, status=2).err
    assert "their_module" not in sys.modules
    cli(*EVAL, "--run_dir=run", "--allow_imports")
    cli(*EVAL, "--checkpoint=run/latest.keras")


def test_harmless_wrappers_and_arguments_need_no_flag_but_one_that_writes_does(forge, cli):
    harmless = {"Gym.wrappers": [["gymnasium.wrappers.TimeLimit", {"max_episode_steps": 3}]]}
    assert (
        "Scores: 3" in cli(*EVAL, f"--checkpoint={forge(harmless | {'Gym.kwargs': {'render_mode': 'rgb_array'}})}").out
    )
    writing = {"Gym.wrappers": [["gymnasium.wrappers.RecordVideo", {"video_folder": "written"}]]}
    assert "RecordVideo" in cli(*EVAL, f"--checkpoint={forge(writing)}", status=2).err
    assert not Path("written").exists()


def function(module, name):
    config = {"class_name": "function", "module": module, "config": name, "registered_name": name}
    return {"class_name": "Lambda", "config": {"function": config}}


@pytest.mark.parametrize(
    "layer",
    [
        {"module": "their_module", "class_name": "Shaping"},
        {"module": "keras_hub.layers", "class_name": "Anything"},
        {"class_name": "TFSMLayer"},
        {"class_name": "Lambda", "config": {"function": {"class_name": "__lambda__", "config": {"code": ""}}}},
        function("keras.config", "enable_unsafe_deserialization"),
        function("keras", "config.enable_unsafe_deserialization"),
    ],
)
def test_layers_that_run_code_never_reach_keras(layer, forge, monkeypatch):
    monkeypatch.setattr(keras.saving, "load_model", lambda *_, **__: pytest.fail("Keras got the file"))
    with pytest.raises(InputError, match="can import or run code"):
        load_policy(forge(layer=layer))


@pytest.mark.parametrize("card", [{"step": "/../../elsewhere"}, {"agent": "\x1b[2J"}, {"bindings": []}])
def test_a_card_holds_only_plain_values(card, forge):
    with pytest.raises(InputError, match="wrong type"):
        load_policy(forge(card=card))


def test_a_large_archive_is_refused_unread(forge, monkeypatch):
    def refusal(path):
        with monkeypatch.context() as patch, pytest.raises(InputError) as caught:
            patch.setattr(zipfile.ZipFile, "open", lambda *_, **__: pytest.fail("a member was read"))
            load_policy(path, allow_imports=True)
        return str(caught.value)

    os.truncate(path := forge(), 1001 * 10**6)  # sparse
    assert "takes 1,001 MB, and the limit is 1,000 MB" in refusal(path)
    assert "stored or deflated" in refusal(forge(compression=zipfile.ZIP_BZIP2))
    monkeypatch.setattr(archives, "LARGEST_BYTES", 2 * 10**6)
    assert "unpacked" in refusal(forge(more={"a": bytes(10**6), "b": bytes(10**6)}))
    monkeypatch.setattr(archives, "_LARGEST_JSON_BYTES", 10**5)
    assert "the JSON" in refusal(forge(more={"config.json": b" " * 10**6}))


def test_a_run_may_replace_a_policy_file_while_it_is_being_loaded(forge, monkeypatch):
    """On Windows, that takes a file that is no longer open."""
    import psutil

    path, load = forge(), keras.saving.load_model

    def load_while_checking(*arguments, **options):
        assert str(path) not in [file.path for file in psutil.Process().open_files()]
        path.unlink()
        return load(*arguments, **options)

    monkeypatch.setattr(keras.saving, "load_model", load_while_checking)
    assert load_policy(path).model.output_shape == (None, 2)


def test_python_trusts_an_exported_folder_no_more_than_a_file(forge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("export/modules").mkdir(parents=True)
    Path("export/config.gin").write_text("import their_module\n")
    shutil.move(forge({"Gym.wrappers": ["their_module.Shaping"]}), "export/policy.keras")
    with pytest.raises(InputError, match="allow_imports"):
        qcade.load("export")
    assert "their_module" not in sys.modules
    assert qcade.load("export", allow_imports=True).game == "CartPole-v1"
