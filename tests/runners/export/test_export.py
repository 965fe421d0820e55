import json
import re
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import av
import keras
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from markdown_it import MarkdownIt

import qcade
from runners.storage import archives
from runners.train import main as train

pytestmark = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="the export runs on TensorFlow")
onnxruntime, yaml = pytest.importorskip("onnxruntime"), pytest.importorskip("yaml")

NAME = '<img src=x onerror=alert(1)> [a](http://b.example) *c* `d` _e_ | "f": #g\n---\n# h'
QUICK = ("--no_onnx", "--no_video")


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny_cartpole):
    folder = tmp_path_factory.mktemp("export") / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("runners.storage.policies._SERIES_LENGTH", 1)
        assert train([*tiny_cartpole, f"--run_dir={folder}", "--steps=400", "--threads=1"]) == 0
    record = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(record | {"name": NAME}))
    return folder


def test_an_export_does_what_its_card_says(run, export, cli, monkeypatch):
    export(run, "--out=out")
    monkeypatch.chdir("out")
    names = {"README.md", "config.gin", "curve.png", "policy.keras", "policy.onnx", "replay.mp4"}
    assert {path.name for path in Path().iterdir()} == names
    assert Path("policy.keras").read_bytes() == (run / "latest.keras").read_bytes()
    with av.open("replay.mp4") as video:
        assert len(list(video.decode(video=0))) > 5
    _, front, body = Path("README.md").read_text().split("---\n", 2)
    score, in_keras, in_onnx, playing, repeat = (t.content for t in MarkdownIt().parse(body) if t.type == "fence")

    (model,) = yaml.safe_load(front)["model-index"]
    assert f"Mean score: {model['results'][0]['metrics'][0]['value']}" in cli(*shlex.split(score)[1:], "--no_video").out
    observations = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    exec(in_keras, first := {"observations": observations})
    exec(in_onnx, second := {"observations": observations})
    np.testing.assert_allclose(second["outputs"], first["outputs"], atol=1e-4)
    exec(playing, played := {})
    assert played["done"] and played["score"] >= 8  # no pole falls sooner
    assert "400 steps" in cli(*shlex.split(repeat)[1:], "--dry_run").out

    title = MarkdownIt().enable(["table", "strikethrough"]).parse(body)[1].children
    assert [(part.type, part.content) for part in title] == [("text", model["name"])]
    assert model["name"] == NAME.replace("\n", " ") and "<img" not in front + body


def test_only_an_earlier_export_is_replaced(run, export, fingerprint):
    export(run, "--out=out", "--no_onnx")
    Path("out/notes.txt").touch()
    export(shutil.copy(run / "latest.keras", "lone.keras"), "--out=out", *QUICK)
    export("lone.keras", "--out=alone", *QUICK)
    names = {"README.md", "config.gin", "policy.keras"}
    assert {path.name for path in Path("out").iterdir()} == {*names, "curve.png", "notes.txt"}  # it is the same policy
    assert {path.name for path in Path("alone").iterdir()} == names
    assert "Gym.game = 'CartPole-v1'" in Path("alone/config.gin").read_text()
    Path("README.md").write_text("mine")
    before = fingerprint(".") | fingerprint(run)
    for out, problem in ((".", "holds README.md"), (run, "holds config.gin"), ("README.md/out", "not a folder")):
        assert problem in export(run, f"--out={out}", status=2).err
    assert "no policy file" in export("nowhere", "--out=new", status=2).err
    assert "needs a run folder" in export("lone.keras", "--checkpoint=best", "--out=new", status=2).err
    assert fingerprint(".") | fingerprint(run) == before and not Path("new").exists()


def test_a_copy_that_disagrees_is_not_written(run, export, monkeypatch):
    honest = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *arguments: [honest(*arguments)[0] * 1.001])
    assert "differs from the policy" in export(run, "--out=out", status=1).err
    assert not Path("out").exists()


def test_a_missing_extra_is_named(run, hub, export, cli, monkeypatch):
    for module in ("onnxruntime", "huggingface_hub", "pygame"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "[export]" in export(run, "--out=out", status=2).err
    assert "[export]" in export(run, "--out=out", "--no_onnx", "--push=a/b", status=2).err
    assert "[export]" in cli("--eval", "--checkpoint=hf://a/b", status=2).err
    assert "[play]" in cli("--watch", f"--run_dir={run}", status=2).err


def test_what_is_pushed_works_wherever_a_policy_file_does(run, hub, export, cli, tiny_cartpole):
    Path("out").mkdir()
    Path("out/private.txt").touch()
    hub.files["owner/pole"] = {"policy.onnx": b"of an earlier policy", "LICENSE": b"theirs"}
    hub.private.add("owner/pole")
    pushed = export(run, "--out=out", "--push=owner/pole", "--private", *QUICK)
    ours = {path.name: path.read_bytes() for path in Path("out").iterdir() if path.name != "private.txt"}
    assert hub.files["owner/pole"] == ours | {"LICENSE": b"theirs"} and "private" in str(hub.created)
    assert b"--checkpoint=hf://owner/pole" in ours["README.md"]

    scored = cli("--eval", "--checkpoint=hf://owner/pole", "--episodes=2", "--no_video").out
    assert re.search("Score:  (.*)", pushed.out)[1] in scored
    bindings = [f"--gin_param={name}=hf://owner/pole" for name in ("Transfer.policy", "Replay.warmup_policy")]
    assert "loaded hidden1" in cli(*tiny_cartpole, *bindings, "--dry_run").out
    assert qcade.load("hf://owner/pole").step == 400
    assert hub.requests.count(("GET", "policy.keras")) == 1
    hub.files.clear()
    export("hf://owner/pole", "--out=from_the_cache", *QUICK)
    written = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert hub.token.encode() not in written and hub.token not in pushed.out + pushed.err


def test_the_hubs_refusals_are_one_message_with_no_token(run, hub, export, cli, monkeypatch):
    assert "expected owner/name" in export(run, "--out=out", "--push=name", status=2).err
    assert "expected hf://owner/name" in cli("--eval", "--checkpoint=hf://../../x", status=2).err
    assert "cannot be fetched" in cli("--eval", "--checkpoint=hf://owner/none", status=2).err
    hub.files["owner/large"] = {"policy.keras": bytes(3 * 10**6)}
    monkeypatch.setattr(archives, "LARGEST_BYTES", 2 * 10**6)
    assert "takes 3 MB" in cli("--eval", "--checkpoint=hf://owner/large", status=2).err
    assert ("GET", "policy.keras") not in hub.requests
    monkeypatch.delenv("HF_TOKEN")
    assert "needs a token" in export(run, "--out=out", "--push=owner/pole", status=2).err
    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    message = export(run, "--out=out", "--push=owner/pole", *QUICK, status=1).err
    assert "Bearer <token>" in message and "hf_expired" not in message and Path("out/policy.keras").exists()


def test_a_public_repository_gets_nothing_that_was_meant_to_be_private(run, hub, export):
    hub.files["owner/pole"] = {}
    assert "is public" in export(run, "--out=out", "--push=owner/pole", "--private", *QUICK, status=2).err
    assert hub.files == {"owner/pole": {}} and not Path("out").exists()
    export(run, "--out=out", "--push=owner/new", "--private", *QUICK)
    assert hub.private == {"owner/new"}


class Mapped(CartPoleEnv):
    def __init__(self, level, word):
        super().__init__()


def test_no_shared_file_holds_a_local_path(run, export, cli, tiny_cartpole, tmp_path):
    qcade.register_env("Mapped-v0", Mapped)
    shutil.copytree(run, "secret/base")
    kwargs = {"level": str(tmp_path / "secret/level.txt"), "word": "left/right"}
    paths = {"Transfer.policy": "secret/base/latest.keras", "Replay.warmup_policy": tmp_path / "secret/base"}
    flags = [f"--gin_param={name}={value}" for name, value in (paths | {"Gym.kwargs": kwargs}).items()]
    cli(*tiny_cartpole, "--game=Mapped-v0", "--steps=32", *flags)
    export("run", "--out=out", "--no_video")
    with zipfile.ZipFile("out/policy.keras") as archive:
        shared = [*map(archive.read, archive.namelist()), *(path.read_bytes() for path in Path("out").iterdir())]
    assert not any(b"secret" in content for content in shared)
    assert "{'level': 'level.txt', 'word': 'left/right'}" in Path("out/config.gin").read_text()
    assert qcade.load("out", allow_imports=True).step == 32


def test_exporting_again_keeps_edits_the_config_and_the_curve(run, export, fingerprint):
    export(run, "--out=out", *QUICK)
    card, first = Path("out/README.md"), {path.name: path.read_bytes() for path in Path("out").iterdir()}
    for source, out in (("out", "out"), ("out/policy.keras", "out"), ("out", "copy")):
        export(source, f"--out={out}", *QUICK)
        assert {path.name: path.read_bytes() for path in Path(out).iterdir()} == first

    card.write_bytes((card.read_bytes() + b"\n## My notes\n").replace(b"\n", b"\r\n"))
    export(run / "policies/0.keras", "--out=out", *QUICK)
    assert "for 0 steps" in card.read_text() and card.read_text().endswith("## My notes\n")

    card.write_text(card.read_text().replace("## Score", "## My score"))
    Path("out/replay.mp4").write_bytes(b"my own film")
    assert "may hold your edits" in export(run / "policies/0.keras", "--out=out", *QUICK).err
    assert "## My score" in card.read_text() and Path("out/replay.mp4").read_bytes() == b"my own film"
    before = fingerprint("out")
    assert "README.md and replay.mp4" in export(run, "--out=out", *QUICK, status=2).err
    assert fingerprint("out") == before


def test_a_damaged_row_is_left_out_of_the_curve(run, export):
    table = Path(shutil.copytree(run, "run"), "episodes.csv")
    table.write_bytes(table.read_bytes() + b"410,410,\xff\x00,x,1\n4\n")
    assert "leaves out what is damaged: episodes.csv" in export("run", "--out=out", *QUICK).err
    assert Path("out/curve.png").exists()


@pytest.mark.parametrize("source", ["fast_boxing", None])
def test_the_cards_code_plays_the_onnx_copy_with_stock_wrappers(source, run, export, capsys, monkeypatch):
    pytest.importorskip("cv2")
    export(source or run, "--out=out", "--episodes=1", "--no_video")
    monkeypatch.chdir("out")
    code = Path("README.md").read_text().split("```python\n")[-1].partition("```")[0]
    np.random.seed(0)  # one game's score varies much
    exec(code.replace("env.reset()", "env.reset(seed=0)"), {})
    assert float(capsys.readouterr().out) > 5  # random play boxes to about 0


def test_an_id_with_a_module_is_pushed_and_a_failed_push_leaves_no_repository(hub, export, cli, monkeypatch):
    cli("--gin_file=cartpole_ddqn", "--game=gymnasium.envs:CartPole-v1", "--steps=8", "--run_dir=run")
    export("run", "--out=out", "--push=owner/pole", *QUICK)
    assert "policy.keras" in hub.files["owner/pole"]
    monkeypatch.setattr("runners.export.model_card._dataset_id", str)
    hub.files["owner/earlier"] = {}
    for name in ("new", "earlier"):
        assert "dataset.type" in export("run", "--out=out", f"--push=owner/{name}", *QUICK, status=1).err
    assert set(hub.files) == {"owner/pole", "owner/earlier"}
