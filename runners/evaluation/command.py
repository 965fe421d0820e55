"""--eval and --watch."""

import argparse
import contextlib
import functools
import itertools
import sys
from pathlib import Path

from envs.scores import human_normalised
from envs.settings import InputError, nearest
from runners.config.command_line import overrides
from runners.config.gin_files import Binding, read_gin_files
from runners.config.request import game_notices
from runners.config.resolve import GAME_BINDINGS, cleaned
from runners.evaluation.pictures import Camera
from runners.evaluation.play import Interrupted, Scores, level_name, play
from runners.evaluation.saved import Trial
from runners.requests import request_from
from runners.storage.atomic import write_bytes
from runners.storage.folder import RunFolder
from runners.storage.logs import csv_line
from runners.storage.policies import PLAY_BINDINGS, find_policy, load_policy, series

_NAMED = ("latest", "best", "all")


def evaluate_command(arguments: argparse.Namespace, threads: int) -> int:
    which, episodes = arguments.checkpoint or "latest", arguments.episodes or 10
    changes = _protocol_changes(arguments, from_file=which not in _NAMED)
    for notice in game_notices(changes):
        print(f"Note: {notice}", file=sys.stderr)
    paths, folder = _locate(arguments, which)
    if arguments.watch:
        if which == "all":
            raise InputError("--watch shows one policy, so it does not go with --checkpoint=all.")
        return _watch(paths[0], changes, arguments)
    try:
        if which == "all":
            _score_series(paths, changes, episodes, threads, folder / "policy_scores.csv")
        else:
            _score(Trial(load_policy(paths[0]), changes, threads), paths[0], folder, arguments)
    except OSError as error:
        print(f"Error: writing to {folder} failed: {error}. --no_video only scores.", file=sys.stderr)
        return 1
    return 0


def _protocol_changes(arguments: argparse.Namespace, from_file: bool) -> list[Binding]:
    """A run's policies carry its gin files' protocol already. A lone file is checked against theirs."""
    files, flags = read_gin_files(arguments.gin_file).bindings, overrides(arguments)
    for binding in (*files, *flags):
        cleaned(binding)
    for binding in () if arguments.gin_file or arguments.agent else flags:  # otherwise they say which run is meant
        if not binding.name.startswith((*PLAY_BINDINGS, "Experiment.steps")):
            raise InputError(f"{binding.origin}: {binding.name} would have no effect on --eval.")
    written = [b for b in files if from_file and (not b.inherited or b.name in GAME_BINDINGS)]
    return [binding for binding in (*written, *flags) if binding.name.startswith(PLAY_BINDINGS)]


def _locate(arguments: argparse.Namespace, which: str) -> tuple[list[Path], Path]:
    """The policy files, and the folder for what comes of them."""
    if which not in _NAMED:
        try:
            path = find_policy(which, "--checkpoint")
        except InputError as error:
            raise InputError(f"{error}{nearest(which, _NAMED)}") from None
        named = [Path(arguments.run_dir)] if arguments.run_dir else []
        folder = next((f for f in (*named, *path.parents[:2]) if (f / "run.json").exists()), Path())
        return [path], folder
    if not (arguments.run_dir or arguments.gin_file or arguments.agent):
        raise InputError("Say what to evaluate, with --run_dir, --gin_file, or --checkpoint=examples/pong_ddqn.keras.")
    folder = Path(arguments.run_dir).expanduser() if arguments.run_dir else request_from(arguments).run_dir
    paths = list(series(folder).values()) if which == "all" else list(folder.glob(f"{which}.keras"))
    if not paths:
        hint = "It has had no evaluation yet." if (folder / "latest.keras").exists() else "Train first."
        others = (str(other.parent) for other in folder.parent.glob("*/latest.keras") if other.parent != folder)
        raise InputError(f"{folder} has no saved policy for --checkpoint={which}. {hint}{nearest(str(folder), others)}")
    if (folder / "run.json").exists():
        RunFolder(folder).read_record()  # refuses a newer format
    if RunFolder(folder).config.exists() and not arguments.gin_file:
        read_gin_files([RunFolder(folder).config])  # its imports register the user's envs
    return paths, folder


def _score(trial: Trial, path: Path, folder: Path, arguments: argparse.Namespace) -> None:
    card, episodes = trial.player.card, arguments.episodes or 10
    print(f"Policy: {path} ({card.agent}, step {card.step:,})\nGame:   {trial.game.describe()}", flush=True)
    video = None if arguments.no_video else folder / "videos" / f"{path.stem}-step{card.step}.mp4"
    print(f"Playing {episodes} game{'s' * (episodes > 1)}...", file=sys.stderr, flush=True)
    scores = trial.score(episodes, video, arguments.video_minutes or 10)
    print(f"Scores: {' '.join(f'{score:g}' for score in scores.scores[:100])}{' ...' * (episodes > 100)}")
    print(f"Mean score: {_summary(scores)}")
    if (normalised := human_normalised(trial.game.game, scores.mean_score)) is not None:
        print(f"Human-normalised score: {normalised:.1%}")
    if scores.predicted_q is not None:
        print(f"Predicted Q: {scores.predicted_q:.3f}; discounted return that followed: {scores.discounted_return:.3f}")
    for level in trial.levels:
        print(f"On {level_name(level)}: {_summary(trial.score(episodes, level=level))}")
    if video:
        print(f"Video: {video}")


def _summary(scores: Scores) -> str:
    return (
        f"{scores.mean_score:.2f} +/- {scores.std_score:.2f} over {scores.episodes} games "
        f"(min {min(scores.scores):g}, max {max(scores.scores):g}); {scores.capped} hit the cap"
    )


def _score_series(paths: list[Path], changes: list[Binding], episodes: int, threads: int, table: Path) -> None:
    rows = []
    for path in paths:
        trial = Trial(load_policy(path), changes, threads)
        scores, step = trial.score(episodes), trial.player.card.step
        normalised = human_normalised(trial.game.game, scores.mean_score)
        rows.append(
            {"step": step, "frames": step * trial.game.frame_skip, **scores.row(), "human_normalised": normalised}
        )
        print(f"Step {step:,}: {_summary(scores)}", flush=True)
    write_bytes(table, csv_line(rows[0]) + b"".join(csv_line(row.values()) for row in rows))
    print(f"Table: {table}")


def _watch(path: Path, changes: list[Binding], arguments: argparse.Namespace) -> int:
    from runners.evaluation.window import Window  # pygame is slow to import

    with contextlib.ExitStack() as stack, contextlib.suppress(Interrupted):
        window = stack.enter_context(contextlib.closing(Window(f"Qcade: {path}")))
        written_at, env = None, None
        for game in range(arguments.episodes) if arguments.episodes else itertools.count():
            if written_at != (written_at := path.stat().st_mtime_ns):  # a run that is training replaces the file
                trial = Trial(load_policy(path), changes)
            env = env or stack.enter_context(contextlib.closing(trial.env(1, film=True)))
            rate = env.simulator.pictures_per_second * (arguments.speed or 1)
            camera = Camera(env, trial.player.card, functools.partial(window.show, pictures_per_second=rate))
            scores = play(
                env, trial.player, 1, trial.seed(game), spectator=camera, should_stop=lambda: not window.is_open
            )
            print(
                f"Game {game + 1}, by the policy of step {trial.player.card.step:,}: {scores.mean_score:g}", flush=True
            )
    return 0
