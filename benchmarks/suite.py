"""The kept runs of fast.gin beside published scores: `python -m benchmarks.suite` prints the docs' tables."""

from benchmarks.curves import INDEX, RESULTS, read
from envs.scores import human_normalised
from runners.report.estimates import AGGREGATES
from runners.report.published_scores import MeanScores, published_scores

CHOSEN_ON = ("boxing", "freeway", "kung_fu_master", "pong", "road_runner")
OURS, OURS_EARLY = "`fast`", "`fast` at 100k"


def our_scores(step: int) -> MeanScores:
    entries = [entry for entry in read(INDEX) if (entry["config"], entry["seed"]) == ("fast", "0")]
    rows = [(entry["game"], row) for entry in entries for row in read(RESULTS / f"{entry['name']}.csv")]
    return MeanScores({game: float(r["mean_score"]) for game, r in rows if r["mean_score"] and int(r["step"]) == step})


def methods() -> dict[str, MeanScores]:
    published = {source.label: scores for source, scores in published_scores("atari100k").items()}
    peers = {name: published[name] for name in ("Data-efficient Rainbow", "DrQ(ε)", "SPR")}
    return {OURS: our_scores(250_000), OURS_EARLY: our_scores(100_000), **peers}


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |")


def main() -> None:
    scores = methods()
    games = sorted(scores[OURS].by_game)
    row("Human-normalised", *scores)
    print("|---" + "|--:" * len(scores) + "|")
    for label, some in (("all", games), ("the unseen", [game for game in games if game not in CHOSEN_ON])):
        for statistic in ("iqm", "median", "mean"):
            values = [m.statistic(statistic, some) if m.by_game.keys() >= set(some) else None for m in scores.values()]
            row(
                f"{AGGREGATES[statistic]} of {label} {len(some)}",
                *("" if value is None else f"{value:.2f}" for value in values),
            )

    print()
    row("Game", "Normalised", *scores)
    print("|---" + "|--:" * (len(scores) + 1) + "|")
    for game in games:
        raw = [method.by_game.get(game) for method in scores.values()]
        cells = ["" if score is None else f"{score:,.{int(abs(score) < 100)}f}" for score in raw]
        row(f"`{game}`", f"{human_normalised(game, scores[OURS].by_game[game]):.2f}", *cells)


if __name__ == "__main__":
    main()
