"""The learning curves in the README and docs, drawn from benchmarks/results/."""

import math
from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from benchmarks import suite
from benchmarks.curves import INDEX, RESULTS, ROOT, read
from benchmarks.strong import DOPAMINE, DOPAMINE_AGENTS, STEPS_IN_A_MILLION_FRAMES, strong_runs

Entry = dict[str, str]

# Steps to +18 on Pong, without sticky actions, as read from each project's published plots.
PUBLISHED_PONG = {"Lapan's DQN": 450_000, "rl_games PPO": 1_075_000, "CleanRL PQN": 1_575_000}


def runs(keep: Callable[[Entry], bool]) -> list[Entry]:
    return [entry for entry in read(INDEX) if keep(entry)]


def curve(axes: Axes, entry: Entry, column: str = "recent_score", *style: str, **options: Any) -> None:
    rows = [row for row in read(RESULTS / f"{entry['name']}.csv") if row[column]]
    axes.plot([int(row["step"]) for row in rows], [float(row[column]) for row in rows], *style, **options)


def panels(titles: list[str], label: str = "Mean of 20 training episodes") -> list[Axes]:
    """Starts a figure with one panel for each title, and returns the panels."""
    columns = len(titles) if len(titles) <= 3 else 2
    lines = math.ceil(len(titles) / columns)
    _, grid = plt.subplots(
        lines, columns, figsize=(2.6 + 2.6 * columns, 3.1 * lines), squeeze=False, layout="constrained"
    )
    for axes in grid.flat[len(titles) :]:
        axes.remove()
    for axes, title in zip(grid.flat, titles, strict=False):
        axes.set(title=title, xlabel="Steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    for axes in grid[:, 0]:
        axes.set_ylabel(label)
    return list(grid.flat)


def save(name: str, one_legend: bool = False) -> None:
    figure = plt.gcf()
    if one_legend:
        lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
        handles = [lines[label] for label in sorted(lines)]
        figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False, fontsize=8)
    else:
        for axes in figure.axes:
            axes.legend(frameon=False, fontsize=8)
    plt.savefig(ROOT / f"docs/images/{name}.png", dpi=100)
    plt.close()


def draw_pong() -> None:
    plain, sticky = panels(["pong_ddqn", "With sticky actions"])
    for axes in (plain, sticky):
        axes.axhline(18, color="grey", linestyle=":")
    for entry in runs(lambda entry: entry["config"] == "pong_ddqn"):
        two_threads = entry["flags"].endswith("--threads=2")
        axes = sticky if "sticky" in entry["name"] else plain
        label = f"seed {entry['seed']}, {'2 threads' if two_threads else '1 thread'}"
        curve(axes, entry, "recent_score", f"C{entry['seed']}{'-' if two_threads else ':'}", label=label)
    save("pong_ddqn")

    (axes,) = panels(["Pong, without sticky actions: seed 0"])
    plt.gcf().set_size_inches(8, 3.8)
    axes.axhline(18, color="grey", linestyle=":")
    first_seeds = runs(lambda entry: entry["config"].startswith("pong_") and entry["seed"] == "0")
    for config, entry in {entry["config"]: entry for entry in first_seeds if "sticky" not in entry["name"]}.items():
        curve(axes, entry, label=config)
    for (name, steps), marker in zip(PUBLISHED_PONG.items(), "o^s", strict=True):
        axes.plot(steps, 18, marker, color="black", label=f"{name} (published)")
    save("pong")


def draw_overestimation() -> None:
    names = {
        f"{title}, {returns}": f"small-ms_pacman-{agent}-0{suffix}"
        for returns, suffix in (("5-step returns", ""), ("1-step returns", "-n_step=1"))
        for title, agent in (("DQN", "dqn"), ("Double DQN", "ddqn"))
    }
    for axes, name in zip(panels(list(names), "Mean over an evaluation's states"), names.values(), strict=True):
        curve(axes, {"name": name}, "predicted_q", "o-", label="predicted Q")
        curve(axes, {"name": name}, "discounted_return", "o--", label="discounted return that followed")
        axes.set_ylim(0, 13)
    save("overestimation")


def draw_by_game(name: str, entries: list[Entry]) -> None:
    games = list(dict.fromkeys(entry["game"] for entry in entries))
    for axes, game in zip(panels(games), games, strict=False):
        for entry in entries:
            if entry["game"] == game:
                curve(axes, entry, label=f"{entry['agent']}, seed {entry['seed']}")
    save(name)


def draw_recurrent() -> None:
    entries = runs(lambda entry: entry["config"].startswith("memory"))
    games = list(dict.fromkeys(entry["game"] for entry in entries))
    for axes, game in zip(panels([game.removeprefix("qcade/") for game in games]), games, strict=True):
        for entry in (entry for entry in entries if entry["game"] == game):
            colour = "C1" if entry["agent"] == "r2d2" else "C0"
            if entry["name"].endswith("recurrent=none"):
                label = f"{entry['agent']}, not recurrent"
                style = f"{colour}:"
            else:
                label = entry["agent"]
                style = f"{colour}-"
            curve(axes, entry, "recent_score", style, label=label, linewidth=1)
    save("memory", one_legend=True)


def draw_suite() -> None:
    methods = suite.methods()
    ours = methods[suite.OURS]
    games = sorted(ours.by_game, key=lambda game: ours.normalised([game]))
    _, axes = plt.subplots(figsize=(8, 4.2), layout="constrained")
    axes.bar(games, ours.normalised(games), label="fast: 250k steps, ten core-minutes, one seed")
    for name, style in (("SPR", "kD"), ("Data-efficient Rainbow", "C1o")):
        axes.plot(games, methods[name].normalised(games), style, markersize=4, label=f"{name}: 100k steps, published")
    axes.axhline(1, color="grey", linestyle=":")
    axes.set(ylabel="Human-normalised score")
    axes.tick_params("x", labelrotation=90)
    axes.spines[["top", "right"]].set_visible(False)
    save("suite")


def draw_strong() -> None:
    entries = strong_runs()
    titles = {}
    for entry in entries:
        game = entry["game"]
        titles[game] = game if "sticky" in entry["name"] else f"{game}, not sticky"
    published = read(DOPAMINE)
    for axes, game in zip(panels(list(titles.values()), "Score"), titles, strict=False):
        for entry in (entry for entry in entries if entry["game"] == game):
            label = f"Seed {entry['seed']}"
            colour = f"C{entry['seed']}"
            curve(axes, entry, "recent_score", colour, label=f"{label}: training", linewidth=1)
            curve(axes, entry, "mean_score", f"{colour}o", label=f"{label}: evaluation")
        for (agent, name), style in zip(DOPAMINE_AGENTS.items(), ("k--", "k:"), strict=True):
            rows = [row for row in published if (row["agent"], row["game"]) == (agent, game)]
            steps = [STEPS_IN_A_MILLION_FRAMES * int(row["million_frames"]) for row in rows]
            axes.plot(steps, [float(row["score"]) for row in rows], style, label=f"{name}, sticky (Dopamine)")
    save("strong", one_legend=True)


def draw_all() -> None:
    draw_strong()
    draw_suite()
    draw_pong()
    draw_overestimation()
    draw_recurrent()
    draw_by_game("control", runs(lambda entry: entry["config"] in ("control", "pendulum_sac")))
    for example in ("combinatorial", "grids"):
        entries = [entry for entry in read(INDEX) if f"examples/{example}/" in entry["flags"]]
        draw_by_game(example, [entry for entry in entries if entry["config"] != "memory"])


if __name__ == "__main__":
    draw_all()
