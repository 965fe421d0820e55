"""The kept Atari 100k runs beside published scores: `python -m benchmarks.suite` prints them as tables."""

from collections.abc import Iterable, Sequence

from benchmarks.curves import INDEX, RESULTS, read
from envs.scores import human_normalised
from runners.report.estimates import AGGREGATES
from runners.report.published_scores import MeanScores, published_scores

CHOSEN_ON = ("boxing", "freeway", "kung_fu_master", "pong", "road_runner")
OURS = "`fast`"
OURS_EARLY = "`fast` at 100k"
# The published scores that each paper's config is checked against.
PAPERS = {
    "rainbow_data_efficient": ("Data-efficient Rainbow, 2019", "Data-efficient Rainbow"),
    "drq": ("DrQ(ε)",),
}


def published() -> dict[str, MeanScores]:
    return {source.label: scores for source, scores in published_scores("atari100k").items()}


def our_scores(step: int = 250_000, seed: int = 0) -> MeanScores:
    """Returns the evaluation of `fast` at that step, for each game that has a kept run of that seed."""
    scores = {}
    for entry in read(INDEX):
        if entry["name"] == f"fast-{entry['game']}-dqn-{seed}":
            for row in read(RESULTS / f"{entry['name']}.csv"):
                if row["mean_score"] and int(row["step"]) == step:
                    scores[entry["game"]] = float(row["mean_score"])
    return MeanScores(scores)


def methods() -> dict[str, MeanScores]:
    peers = {name: published()[name] for name in ("Data-efficient Rainbow", "DrQ(ε)", "SPR")}
    return {OURS: our_scores(), OURS_EARLY: our_scores(100_000), **peers}


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a Markdown table, with all columns but the first aligned to the right."""
    header, *body = (f"| {' | '.join(cells)} |" for cells in (titles, *rows))
    return "\n".join([header, "|---" + "|--:" * (len(titles) - 1) + "|", *body])


def score_cells(game: str, columns: Iterable[MeanScores]) -> list[str]:
    """Returns the game's raw score in each column, as text. A column that lacks the game gets an empty cell."""
    cells = []
    for column in columns:
        score = column.by_game.get(game)
        if score is None:
            cells.append("")
        else:
            cells.append(f"{score:,.1f}" if abs(score) < 100 else f"{score:,.0f}")
    return cells


def aggregates() -> str:
    scores = methods()
    games = sorted(scores[OURS].by_game)
    rows = [
        [f"{AGGREGATES[kind]} of {label} {len(some)}", *(f"{m.statistic(kind, some):.2f}" for m in scores.values())]
        for label, some in (("all", games), ("the unseen", [game for game in games if game not in CHOSEN_ON]))
        for kind in ("iqm", "median", "mean")
    ]
    return table(["Human-normalised", *scores], rows)


def by_game() -> str:
    scores = methods()
    rows = [
        [f"`{game}`", f"{human_normalised(game, score):.2f}", *score_cells(game, scores.values())]
        for game, score in sorted(scores[OURS].by_game.items())
    ]
    return table(["Game", "Normalised", *scores], rows)


def by_seed() -> str:
    seeds = {f"Seed {seed}": our_scores(seed=seed) for seed in range(3)}
    rows = [[f"`{game}`", *score_cells(game, seeds.values())] for game in sorted(seeds["Seed 1"].by_game)]
    return table(["Game", *seeds], rows)


def by_paper() -> str:
    rows = []
    for entry in read(INDEX):
        if entry["config"] in PAPERS and entry["step"] == "100000":
            game = entry["game"]
            ours = (MeanScores({game: float(entry[column])}) for column in ("recent_score", "last_evaluation"))
            theirs = score_cells(game, (published()[label] for label in PAPERS[entry["config"]]))
            rows.append([f"`{entry['config']}`", f"`{game}`", *score_cells(game, ours), "; ".join(theirs)])
    return table(["Config, seed 0", "Game", "Training", "Evaluation", "Published"], rows)


if __name__ == "__main__":
    print(aggregates(), by_game(), by_seed(), by_paper(), sep="\n\n")
