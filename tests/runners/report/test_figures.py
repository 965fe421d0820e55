from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import pytest
from matplotlib.figure import Figure

from runners.report import style
from runners.report.__main__ import main
from runners.sweep.trials import History, Trial, TrialOutcome


class SavedFigure(NamedTuple):
    note: str
    legend: list[str]  # its title, and then its names
    legend_share: float  # of the figure's height
    fits: bool  # whether the plots, the legend and the note are all on the page, and none covers another


@pytest.fixture
def pdfs(monkeypatch):
    """Records what each PDF would show, by file name, and writes no PDF or PNG."""
    seen = {}
    save = Figure.savefig

    def record(figure, target, **options):
        if options.get("format") == "svg":
            save(figure, target, **options)
        elif Path(target).suffix == ".pdf":
            names = [text.get_text() for key in figure.legends for text in (key.get_title(), *key.get_texts())]
            legend_height = sum(key.get_window_extent().height for key in figure.legends)
            boxes = [artist.get_tightbbox() for artist in (*figure.axes, *figure.legends, *figure.texts)]
            on_page = all(figure.bbox.padded(1).count_contains(box.corners()) == 4 for box in boxes)
            overlap = any(first.overlaps(second) for first, second in combinations(boxes, 2))
            note = " ".join(figure.get_supxlabel().split())
            seen[Path(target).name] = SavedFigure(
                note, names, legend_height / figure.bbox.height, on_page and not overlap
            )

    monkeypatch.setattr(Figure, "savefig", record)
    return seen


@pytest.mark.parametrize(
    "name", ["cartpole_ddqn (learning_rate=0.00{0}, n_step={0}) [400k steps]", "fast (n_step={0})", "{0}" + "W" * 50]
)
def test_a_legend_of_ten_stays_small_and_covers_nothing(pdfs, tmp_path, name):
    with style.report_style():
        figure = Figure(figsize=(2.85, 2.4), layout="constrained")
        figure.subplots().set(title="Pong", xlabel="Steps", ylabel="Score")
        legend = style.method_styles(name.format(n) for n in range(10))
        style.save_figure(figure, tmp_path / "a", legend, ["Too few seeds."] * 8)
    assert pdfs["a.pdf"].fits
    assert pdfs["a.pdf"].legend_share <= 0.2
    assert len(set(pdfs["a.pdf"].legend[1:])) == 10


@pytest.mark.parametrize(("seeds", "warned"), [(2, True), (3, False)])
def test_a_pdf_from_too_few_seeds_says_so(write_run, root, tmp_path, pdfs, seeds, warned):
    for agent in ("dqn", "ddqn"):
        for seed in range(seeds):
            write_run(f"{agent}{seed}", agent=agent, seed=seed, game="CartPole-v1", episodes=[])
    assert main([str(root), f"--out={tmp_path / 'report'}", "--rename=ddqn=Double DQN"]) == 0
    assert [("Too few seeds" in pdfs[name].note) for name in ("evaluation.pdf", "improvement.pdf")] == [warned] * 2
    assert ("too narrow" in pdfs["improvement.pdf"].note) == (not warned)
    assert pdfs["evaluation.pdf"].legend[1:] == ["Double DQN", "dqn"]


def test_a_search_shows_its_history_and_keeps_fresh_seeds_apart(
    write_run, write_sweep_file, root, tmp_path, pdfs, read_csv, capsys
):
    trials = [
        Trial(0, {"A.b": "<i>"}, TrialOutcome.FINISHED, runs=["a"], score=9, fresh_runs=["a2"], fresh_scores=[4]),
        Trial(1, {"A.b": "=1"}, TrialOutcome.PRUNED, runs=["b"], score=1),
        Trial(2, {"A.b": 3}, TrialOutcome.DIVERGED),
    ]
    game = {"game": "CartPole-v1", "episodes": []}
    write_run("a", evaluations=[9], **game)
    write_run("a2", evaluations=[4], seed=1, **game)
    write_run("b", evaluations=[1], status="stopped", step=200, **game)
    write_sweep_file(root)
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
    assert pdfs["search_history.pdf"].legend[1:] == ["finished", "pruned", "fresh seeds", "no score"]
    assert "only 3 trials" in pdfs["search_importances.pdf"].note
    assert [name for name, saved in pdfs.items() if not saved.fits] == []
    assert "<td>&lt;i&gt;</td>" in (out / "index.html").read_text(encoding="utf-8")
