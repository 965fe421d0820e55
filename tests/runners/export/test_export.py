import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import av
import keras
import numpy as np
import pytest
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
        patch.setattr("runners.storage.series._SERIES_LENGTH", 1)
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
    score, in_keras, in_onnx, repeat = (t.content for t in MarkdownIt().parse(body) if t.type == "fence")

    (model,) = yaml.safe_load(front)["model-index"]
    assert f"Mean score: {model['results'][0]['metrics'][0]['value']}" in cli(*shlex.split(score)[1:], "--no_video").out
    observations = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    exec(in_keras, first := {"observations": observations})
    exec(in_onnx, second := {"observations": observations})
    np.testing.assert_allclose(second["outputs"], first["outputs"], atol=1e-4)
    assert "400 steps" in cli(*shlex.split(repeat)[1:], "--dry_run").out

    title = MarkdownIt().enable(["table", "strikethrough"]).parse(body)[1].children
    assert [(part.type, part.content) for part in title] == [("text", model["name"])]
    assert model["name"] == NAME.replace("\n", " ") and "<img" not in front + body


def test_only_an_earlier_export_is_replaced(run, export, fingerprint):
    export(run, "--out=out", *QUICK)
    Path("out/notes.txt").touch()
    export(shutil.copy(run / "best.keras", "lone.keras"), "--out=out", *QUICK)
    assert {path.name for path in Path("out").iterdir()} == {"README.md", "config.gin", "policy.keras", "notes.txt"}
    assert "Gym.game = 'CartPole-v1'" in Path("out/config.gin").read_text()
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
