from pathlib import Path

import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

from runners.report import look
from runners.report.__main__ import main
from runners.sweep.trials import History, Outcome, Trial


@pytest.fixture
def pdfs(monkeypatch):
    """By file name: the notes on each PDF, its legend, and the share of the page's height that is not the plot."""
    seen, save = {}, Figure.savefig

    def spy(figure, target, **options):
        if "bbox_inches" not in options:
            return save(figure, target, **options)
        names = [text.get_text() for legend in figure.legends for text in (legend.get_title(), *legend.get_texts())]
        notes = " ".join(" ".join(text.get_text() for text in figure.texts).split())
        seen[Path(target).name] = notes, names, 1 - figure.bbox_inches.height / options["bbox_inches"].height

    monkeypatch.setattr(Figure, "savefig", spy)
    return seen


@pytest.mark.parametrize(
    "name", ["cartpole_ddqn (learning_rate=0.00{0}, n_step={0}) [400k steps]", "fast (n_step={0})"]
)
def test_a_legend_of_ten_stays_small(pdfs, tmp_path, name):
    figure = Figure(figsize=(2.85, 2.41))
    with look.style():
        look.save_figure(figure, tmp_path / "a", look.pens(name.format(n) for n in range(10)))
    _, names, share = pdfs["a.pdf"]
    assert share < 0.23
    assert len(set(names[1:])) == 10
    assert list(figure.get_size_inches()) == [2.85, 2.41]  # for the next plot


def test_a_note_lands_on_the_page(tmp_path):
    with look.style():
        look.save_figure(Figure(figsize=(2.85, 2.41)), tmp_path / "a", notes=["Too few seeds."])
    picture = imread(tmp_path / "a.png")
    assert picture[-40:].min() < 0.6
    assert picture[:-50].min() == 1


@pytest.mark.parametrize(("seeds", "warned"), [(2, True), (3, False)])
def test_a_pdf_from_too_few_seeds_says_so(write_run, root, tmp_path, pdfs, seeds, warned):
    for agent in ("dqn", "ddqn"):
        for seed in range(seeds):
            write_run(f"{agent}{seed}", agent=agent, seed=seed, game="CartPole-v1", episodes=[])
    assert main([str(root), f"--out={tmp_path / 'report'}", "--rename=ddqn=Double DQN"]) == 0
    assert [("Too few seeds" in pdfs[name][0]) for name in ("evaluation.pdf", "improvement.pdf")] == [warned] * 2
    assert ("too narrow" in pdfs["improvement.pdf"][0]) == (not warned)
    assert pdfs["evaluation.pdf"][1][1:] == ["Double DQN", "dqn"]


def test_a_search_shows_its_history_and_keeps_fresh_seeds_apart(write_run, root, tmp_path, pdfs, read_csv, capsys):
    trials = [
        Trial(0, {"A.b": "<i>"}, Outcome.FINISHED, runs=["a"], score=9, fresh_runs=["a2"], fresh_scores=[4]),
        Trial(1, {"A.b": "=1"}, Outcome.PRUNED, runs=["b"], score=1),
        Trial(2, {"A.b": 3}, Outcome.DIVERGED),
    ]
    game = {"game": "CartPole-v1", "episodes": []}
    write_run("a", evaluations=[9], **game)
    write_run("a2", evaluations=[4], seed=1, **game)
    write_run("b", evaluations=[1], status="stopped", step=200, **game)
    (root / "sweep.json").write_text("{}")
    history = History({"A.b": "[]"}, {}, [], trials=trials, importances={"A.b": 1.0}, finalists=[0])
    history.write(root / "search.json")
    out = tmp_path / "report"
    assert main([str(root), f"--out={out}"]) == 0
    assert "Not finished" not in capsys.readouterr().err
    scores = {row["method"]: row["score"] for row in read_csv(out / "scores.csv")}
    assert scores == {"trial 0": "9", "trial 0, fresh seeds": "4", "trial 1": ""}
    assert [(row["outcome"], row["fresh_score"], row["A.b"]) for row in read_csv(out / "search_trials.csv")] == [
        ("finished", "4", "<i>"),
        ("pruned", "", "'=1"),
        ("diverged", "", "3"),
    ]
    assert pdfs["search_history.pdf"][1][1:] == ["finished", "pruned", "fresh seeds", "no score"]
    assert "only 3 trials" in pdfs["search_importances.pdf"][0]
    assert "<td>&lt;i&gt;</td>" in (out / "index.html").read_text(encoding="utf-8")
