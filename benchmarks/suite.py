"""The kept Atari 100k runs beside published scores: `python -m benchmarks.suite` prints the docs' tables."""

from collections.abc import Iterable, Sequence

from benchmarks.curves import INDEX, RESULTS, read
from envs.scores import human_normalised
from runners.report.estimates import AGGREGATES
from runners.report.published_scores import MeanScores, published_scores

CHOSEN_ON = ("boxing", "freeway", "kung_fu_master", "pong", "road_runner")
ABLATED_ON = ("freeway", "kung_fu_master", "road_runner")
OURS, OURS_EARLY = "`fast`", "`fast` at 100k"
# What a run went without, by how its name ends in the index.
INGREDIENTS = {
    "held random actions": "-max_hold_steps=1",
    "the averaged network acting": "-act_with_average=False",
    "a lost life as an end": "-life_loss_terminal=False",
    "annealing (n-step 5, discount 0.98)": "-n_step=5-discount=0.98",
    "augmentation": "-enabled=False",
}
# The published scores that each paper's config is checked against.
PAPERS = {
    "rainbow_data_efficient": ("Data-efficient Rainbow, 2019", "Data-efficient Rainbow"),
    "drq": ("DrQ(ε)",),
    "spr": ("SPR",),
}


def published() -> dict[str, MeanScores]:
    return {source.label: scores for source, scores in published_scores("atari100k").items()}


def our_scores(step: int = 250_000, seed: int = 0, suffix: str = "") -> MeanScores:
    entries = [entry for entry in read(INDEX) if entry["name"] == f"fast-{entry['game']}-dqn-{seed}{suffix}"]
    rows = [(entry["game"], row) for entry in entries for row in read(RESULTS / f"{entry['name']}.csv")]
    return MeanScores({game: float(r["mean_score"]) for game, r in rows if r["mean_score"] and int(r["step"]) == step})


def methods() -> dict[str, MeanScores]:
    peers = {name: published()[name] for name in ("Data-efficient Rainbow", "DrQ(ε)", "SPR")}
    return {OURS: our_scores(), OURS_EARLY: our_scores(100_000), **peers}


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    header, *body = (f"| {' | '.join(cells)} |" for cells in (titles, *rows))
    return "\n".join([header, "|---" + "|--:" * (len(titles) - 1) + "|", *body])


def raw(game: str, columns: Iterable[MeanScores]) -> list[str]:
    scores = (column.by_game.get(game) for column in columns)
    return ["" if score is None else f"{score:,.{int(abs(score) < 100)}f}" for score in scores]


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
        [f"`{game}`", f"{human_normalised(game, score):.2f}", *raw(game, scores.values())]
        for game, score in sorted(scores[OURS].by_game.items())
    ]
    return table(["Game", "Normalised", *scores], rows)


def by_seed() -> str:
    seeds = {f"Seed {seed}": our_scores(seed=seed) for seed in range(3)}
    rows = [[f"`{game}`", *raw(game, seeds.values())] for game in sorted(seeds["Seed 1"].by_game)]
    return table(["Game", *seeds], rows)


def by_ingredient() -> str:
    recipes = {"The whole of `fast`": "", **{f"Without {label}": suffix for label, suffix in INGREDIENTS.items()}}
    rows = [
        [label, *(cell for game in ABLATED_ON for cell in raw(game, [our_scores(suffix=suffix)]))]
        for label, suffix in recipes.items()
    ]
    return table(["Seed 0", *(f"`{game}`" for game in ABLATED_ON)], rows)


def by_augmentation() -> str:
    ours, without, rows = our_scores(), our_scores(suffix=INGREDIENTS["augmentation"]), []
    for kind, games in (("chosen on", CHOSEN_ON), ("unseen", sorted(without.by_game.keys() - {*CHOSEN_ON}))):
        gains = sum(ours.by_game[game] > without.by_game[game] for game in games)
        iqms = (f"{scores.statistic('iqm', games):.2f}" for scores in (ours, without))
        rows.append([f"{len(games)} {kind}", *iqms, str(gains)])
    return table(["Games", "IQM with augmentation", "Without", "Games better with it"], rows)


def by_paper() -> str:
    rows = []
    for entry in read(INDEX):
        if entry["config"] in PAPERS and entry["step"] == "100000":
            game = entry["game"]
            ours = (MeanScores({game: float(entry[column])}) for column in ("recent_score", "last_evaluation"))
            theirs = raw(game, (published()[label] for label in PAPERS[entry["config"]]))
            rows.append([f"`{entry['config']}`", f"`{game}`", *raw(game, ours), "; ".join(theirs)])
    return table(["Config, seed 0", "Game", "Training", "Evaluation", "Published"], rows)


if __name__ == "__main__":
    print(aggregates(), by_game(), by_seed(), by_ingredient(), by_augmentation(), by_paper(), sep="\n\n")
