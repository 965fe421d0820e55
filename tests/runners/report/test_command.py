import base64
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

from runners.report.__main__ import main

AWKWARD = "=1+1 <script>$\\bad{$ 名\x07"
SHOWN = "=1+1 <script>$\\bad{$ 名\\x07"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.ids, self.addresses, self.text = set(), set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.ids.update(value for name, value in attrs if name == "id")
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_whole_report(write_run, root, tmp_path, capsys, read_csv):
    for seed in range(3):
        metrics = [{"step": 100, "loss": 1.0, "mean_q": 0.1}, {"step": 400, "loss": 0.001, "mean_q": 0.3}]
        write_run(f"plain{seed}", seed=seed, evaluations=[0, 14.6], metrics=metrics, hardware={"cpu": "Zen"})
    odd = write_run("@odd & #1", name=AWKWARD, evaluations=[-20.7], bindings={"Replay.n_step": "</code><img>"})
    (odd / "videos").mkdir()
    (odd / "videos/best.mp4").write_bytes(b"film")
    (root / "hollow").mkdir()
    published = tmp_path / "paper.csv"
    published.write_text("agent,game,frames,mean_score\n_dqn,Pong,1000,-20\n_dqn,Pong,90000,18\n")
    out = tmp_path / "report"

    assert (
        main([*map(str, sorted(root.iterdir())), f"--out={out}", "--suite=atari40m", f"--published={published}"]) == 0
    )

    printed = capsys.readouterr()
    assert printed.out == f"{out / 'index.html'}\n"
    assert "Left out hollow: the folder is empty." in printed.err
    page = Page(out / "index.html")
    assert "script" not in page.tags
    for words in (
        SHOWN,
        "'</code><img>'",
        "cpu: Zen",
        "_dqn (paper)",
        "(biased)",
        "12 missing trials",
        "Too few seeds",
    ):
        assert words in page.text
    assert str(tmp_path) not in page.text

    images = [address for address in page.addresses if address.startswith("data:")]
    drawn = "".join("".join(ElementTree.fromstring(base64.b64decode(uri.split(",")[1])).itertext()) for uri in images)
    assert len(images) == 4 + 2 + 11
    assert "<script>$\\bad{$" in drawn
    assert {address[1:] for address in page.addresses if address.startswith("#")} <= page.ids
    links = {out / address for address in page.addresses if not address.startswith(("data:", "#"))}
    assert links == {*out.glob("*.csv"), *out.glob("*.pdf"), *out.glob("*.png"), *out.glob("videos/*")}
    assert [path.read_bytes() for path in links if path.suffix == ".mp4"] == [b"film"]
    assert [path.read_bytes()[:4] for path in links if path.suffix == ".pdf"] == [b"%PDF"] * 14

    run = read_csv(out / "runs.csv")[0]
    assert (run["run"], run["method"], run["last_evaluation"]) == ("'@odd & #1", f"'{SHOWN}", "-20.7")
    iqms = [row for row in read_csv(out / "aggregates.csv") if row["metric"] == "iqm"]
    assert [(row["value"], row["ci_low"]) for row in iqms] == [("1", "1"), ("0", "")]
    assert [row["value"] for row in read_csv(out / "differences.csv")] == ["'</code><img>'", "1"]


def test_a_second_report_replaces_the_first_and_nothing_else(write_run, root, tmp_path):
    out = tmp_path / "report"
    write_run("a", game="CartPole-v1", episodes=[], protocol={"env": "Gym"})
    (root / "hollow").mkdir()
    assert main([str(root), f"--out={out}"]) == 0
    assert (out / "left_out.csv").exists()
    (out / "notes.csv").write_text("mine")
    (root / "hollow").rmdir()
    assert main([str(root), f"--out={out}", "--title=Second"]) == 0
    assert not (out / "left_out.csv").exists()
    assert (out / "notes.csv").read_text() == "mine"
    assert "Second" in Page(out / "index.html").text


@pytest.mark.parametrize("name", ["index.html", "scores.csv"])
def test_a_file_of_the_users_is_not_overwritten(write_run, root, tmp_path, capsys, name):
    write_run("a", game="CartPole-v1", episodes=[], protocol={"env": "Gym"})
    out = tmp_path / "site"
    out.mkdir()
    (out / name).write_text("mine")
    assert main([str(root), f"--out={out}"]) == 2
    assert "not from an earlier report" in capsys.readouterr().err
    assert {path.name: path.read_text() for path in out.iterdir()} == {name: "mine"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required"),
        (["nowhere"], "nowhere is not a folder"),
        (["runs", "--suite=atari40"], "Did you mean atari40m?"),
        (["runs", "--window=0"], "at least 1"),
        (["runs", "--tuned_on=Pong,freway"], "Did you mean freeway"),
        (["runs", "--at_steps=1e5", "--at_minutes=5"], "not allowed with"),
        (["runs", "--score=peak"], "invalid choice"),
        (["runs", "--published=none.csv"], "none.csv cannot be read"),
        (["runs", "--out=runs/a/run.json/x"], "is a file"),
        (["runs", "--out="], "empty"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(write_run, tmp_path, monkeypatch, capsys, arguments, message):
    write_run("a")
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]


def test_a_report_changes_no_file_of_an_older_run(write_run, root, tmp_path):
    folder = write_run("a", format=1, game="CartPole-v1", episodes=[], protocol={"env": "Gym"})
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert main([str(root), f"--out={tmp_path / 'report'}"]) == 0
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_it_imports_no_learning_framework(write_run, root, tmp_path):
    write_run("a", game="CartPole-v1", episodes=[], protocol={"env": "Gym"})
    command = [sys.executable, "-X", "importtime", "-m", "runners.report", root, "--out", tmp_path / "report"]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "matplotlib" in imported
    assert not imported & {"keras", "tensorflow", "jax", "agents", "ale_py"}


def test_each_of_two_methods_has_a_band_in_its_own_colour(write_run, root, tmp_path):
    for agent in ("dqn", "ddqn"):
        for seed in range(2):
            write_run(f"{agent}{seed}", agent=agent, seed=seed, game="CartPole-v1", episodes=[seed, 2 + seed])
    assert main([str(root), f"--out={tmp_path / 'report'}"]) == 0
    page = Page(tmp_path / "report/index.html")
    images = [base64.b64decode(uri.partition(",")[2]).decode() for uri in page.addresses if "base64" in uri]
    bands = next(filter(None, (re.findall(r"fill: (#\w+); fill-opacity", svg) for svg in images)))
    assert len(set(bands)) == len(bands) == 2
    assert "Human-normalised" not in page.text  # no figure on this page is
