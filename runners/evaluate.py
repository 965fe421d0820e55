"""--eval and --watch: find the policies that the flags name, then score them or show them in a window."""

import argparse
import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from envs import retro
from envs.errors import Failure
from envs.roles import TRAINING_FIELDS
from envs.scores import human_normalised
from envs.settings import InputError, nearest
from envs.words import counted
from runners.config.command_line import overrides
from runners.config.gin_files import Binding, read_gin_files
from runners.config.resolve import GAME_BINDINGS, cleaned, known_parts
from runners.evaluation.play import Interrupted, level_name, play, summary
from runners.evaluation.policy_evaluator import PolicyEvaluator
from runners.storage import risks, trust
from runners.storage.atomic import WriteFailed, write_bytes
from runners.storage.folder import RunFolder
from runners.storage.logs import csv_line
from runners.storage.policies import PLAY_BINDINGS, SavedPolicy, find_policy, import_parts, is_run, load_policy, series
from runners.storage.record import read_bindings
from runners.storage.recordings import Recorder
from runners.system.paths import fixed, shown, start_folder
from runners.system.startup import require_extra
from runners.training.finding import find_request, read_source
from runners.training.request import game_notices, load_wrappers

_CHECKPOINT_WORDS = ("latest", "best", "all")
_DEFAULT_EPISODES = 10
_MAX_SCORES_SHOWN = 100


def evaluate_command(arguments: argparse.Namespace, threads: int) -> int:
    """Runs --eval or --watch, and returns the exit status."""
    which = arguments.checkpoint or "latest"
    _refuse_conflicting_flags(arguments, which)
    changes = protocol_changes(arguments, from_file=which not in _CHECKPOINT_WORDS)
    paths, folder = _find_policies(arguments, which)
    _refuse_ineffective_bindings(arguments, folder)
    load = functools.partial(load_policy, allow_imports=arguments.allow_imports)
    if arguments.watch:
        return _watch(paths[0], load, changes, arguments)
    if which == "all":
        evaluators = (PolicyEvaluator(load(path), changes, threads) for path in paths)
        return _score_series(evaluators, arguments.episodes or _DEFAULT_EPISODES, folder / "policy_scores.csv")
    return _score(PolicyEvaluator(load(paths[0]), changes, threads), paths[0], folder, arguments)


def _refuse_conflicting_flags(arguments: argparse.Namespace, which: str) -> None:
    for flag in ("watch", "saliency", "record"):
        if which == "all" and getattr(arguments, flag):
            raise InputError(f"--{flag} takes one policy, so it does not go with --checkpoint=all.")
    if arguments.saliency and arguments.no_video:
        raise InputError("--saliency is drawn on the video, so it does not go with --no_video.")
    if arguments.record and arguments.watch:
        raise InputError("--record does not go with --watch. --eval records a policy's games, and `qcade play` yours.")


def protocol_changes(arguments: argparse.Namespace, from_file: bool, command: str = "--eval") -> list[Binding]:
    """Returns the bindings from the flags and gin files that change how a policy is played.

    A run's policies carry the settings of its gin files already, so those count only for a lone policy file
    (`from_file`). `command` names the caller in messages.
    """
    files = read_gin_files(arguments.gin_file)
    flags = overrides(arguments)
    values = {binding.name: cleaned(binding) for binding in (*files.bindings, *flags)}
    if not (arguments.gin_file or arguments.agent):  # with either, the other flags say which run is meant
        for binding in flags:
            if not _changes_play(binding) and binding.name != "Experiment.steps":
                raise InputError(f"{binding.origin}: {binding.name} would have no effect on {command}.")
    if arguments.gin_file:  # a user who names a gin file trusts the code that it names
        load_wrappers(files, flags)
        trust.remember([*risks.in_code(files.code), *risks.in_bindings(values)])
    written = []
    if from_file:
        written = [binding for binding in files.bindings if not binding.inherited or binding.name in GAME_BINDINGS]
    changes = [binding for binding in (*written, *flags) if _changes_play(binding)]
    for notice in game_notices(changes):
        print(f"Note: {notice}", file=sys.stderr)
    return changes


def _changes_play(binding: Binding) -> bool:
    return binding.name.startswith(PLAY_BINDINGS) and binding.name.partition(".")[2] not in TRAINING_FIELDS


def _refuse_ineffective_bindings(arguments: argparse.Namespace, folder: Path) -> None:
    """Refuses a training setting that differs from the run's, since it would do nothing.

    The same value is accepted, so that the command that trained a run also evaluates it.
    """
    for binding in overrides(arguments):
        part, _, field = binding.name.partition(".")
        if _changes_play(binding) or known_parts()[part].rules()[field].neutral:
            continue
        saved = read_bindings(folder) if is_run(folder) else {}
        if binding.name not in saved or cleaned(binding._replace(value=saved[binding.name])) != cleaned(binding):
            raise InputError(
                f"{binding.origin}: {binding.name} would have no effect on --eval: the policy is trained already."
            )


def _find_policies(arguments: argparse.Namespace, which: str) -> tuple[list[Path], Path]:
    """Returns the policy files that the flags name, and the folder in which to write videos and tables."""
    if which not in _CHECKPOINT_WORDS:
        try:
            path = find_policy(which, "--checkpoint")
        except InputError as error:
            raise InputError(f"{error}{nearest(which, _CHECKPOINT_WORDS)}") from None
        named = [fixed(name) for name in (arguments.run_dir, which) if name and is_run(name)]
        folder = next((folder for folder in (*named, *path.parents[:2]) if is_run(folder)), start_folder())
        if any(path.resolve().is_relative_to(run.resolve()) for run in named) and not arguments.gin_file:
            import_parts(folder, arguments.allow_imports)
        return [path], folder
    if not (arguments.run_dir or arguments.gin_file or arguments.agent or str(arguments.game).startswith(retro.PREFIX)):
        raise InputError("Say what to evaluate, with --run_dir, --gin_file, or --checkpoint=examples/pong_ddqn.keras.")
    folder = fixed(arguments.run_dir or _default_folder(arguments))
    paths = list(series(folder).values()) if which == "all" else list(folder.glob(f"{which}.keras"))
    if not paths:
        hint = "It has had no evaluation yet." if (folder / "latest.keras").exists() else "Train first."
        name = str(shown(folder))
        others = {str(shown(other.parent)) for other in folder.parent.glob("*/latest.keras")} - {name}
        raise InputError(f"{name} has no saved policy for --checkpoint={which}. {hint}{nearest(name, others)}")
    if (folder / "run.json").exists():
        RunFolder(folder).read_record()  # refuses a newer format
    if not arguments.gin_file:
        import_parts(folder, arguments.allow_imports)
    return paths, folder


def _default_folder(arguments: argparse.Namespace) -> Path:
    return find_request(read_source(arguments.gin_file, None, overrides(arguments)), overrides(arguments)).run_dir


def _score(evaluator: PolicyEvaluator, path: Path, folder: Path, arguments: argparse.Namespace) -> int:
    """Scores one policy, prints the results, and returns the exit status."""
    card = evaluator.player.card
    episodes = arguments.episodes or _DEFAULT_EPISODES
    player = f"{card.agent}, step {card.step}"
    recorder = evaluator.recorder(fixed(arguments.record), player) if arguments.record else None
    print(f"Policy: {shown(path)} ({card.agent}, step {card.step:,})\nGame:   {evaluator.game.describe()}", flush=True)
    video = None if arguments.no_video else folder / "videos" / f"{path.stem}-step{card.step}.mp4"
    print(f"Playing {counted(episodes, 'game')}...", file=sys.stderr, flush=True)
    scores = evaluator.score(
        episodes, video, arguments.video_minutes or 10, saliency=arguments.saliency, recorder=recorder
    )
    wrote_video = evaluator.wrote_video  # scoring the levels below resets it
    listed = " ".join(f"{score:g}" for score in scores.scores[:_MAX_SCORES_SHOWN])
    if episodes > _MAX_SCORES_SHOWN:
        listed += " ..."
    print(f"Scores: {listed}")
    print(f"Mean score: {summary(scores)}")
    normalised = human_normalised(evaluator.game.game, scores.mean_score)
    if normalised is not None:
        print(f"Human-normalised score: {normalised:.1%}")
    if scores.predicted_q is not None:
        print(f"Predicted Q: {scores.predicted_q:.3f}; discounted return that followed: {scores.discounted_return:.3f}")
    for name, mean in scores.info.items():
        print(f"Mean of {name}: {'no game gave it' if mean is None else f'{mean:.4g}'}")
    for level in evaluator.levels:
        print(f"On {level_name(level)}: {summary(evaluator.score(episodes, level=level))}")
    if video and wrote_video:
        print(f"Video: {shown(video)}")
    return report_recording(recorder)


def report_recording(recorder: Recorder | None) -> int:
    """Prints what was recorded, and returns the exit status: 1 if the recording failed."""
    if recorder:
        print(recorder.summary())
    if recorder and recorder.failure:
        print(f"Error: {recorder.failure}", file=sys.stderr)
        return 1
    return 0


def _score_series(evaluators: Iterable[PolicyEvaluator], episodes: int, table: Path) -> int:
    """Scores each of a run's policies, writes a row for each to `table`, and returns the exit status."""
    rows = []
    for evaluator in evaluators:
        scores = evaluator.score(episodes)
        step = evaluator.player.card.step
        normalised = human_normalised(evaluator.game.game, scores.mean_score)
        rows.append(
            {"step": step, "frames": step * evaluator.game.frame_skip, **scores.row(), "human_normalised": normalised}
        )
        print(f"Step {step:,}: {summary(scores)}", flush=True)
    try:
        write_bytes(table, csv_line(rows[0]) + b"".join(csv_line(row.values()) for row in rows))
    except WriteFailed as error:
        raise Failure(f"writing {table} failed: {error}.") from None
    print(f"Table: {shown(table)}")
    return 0


def _watch(
    path: Path, load: Callable[[Path], SavedPolicy], changes: list[Binding], arguments: argparse.Namespace
) -> int:
    """Plays episodes in a window, each with the newest policy at `path`, and returns the exit status."""
    require_extra("play", "pygame", "--watch")
    from runners.evaluation.window import LiveWindow  # pygame is slow to import

    with contextlib.ExitStack() as stack, contextlib.suppress(Interrupted):
        window = stack.enter_context(contextlib.closing(LiveWindow(f"Qcade: {path}")))
        loaded_mtime = None
        env = None
        for episode in itertools.islice(itertools.count(), arguments.episodes):
            mtime = path.stat().st_mtime_ns
            if mtime != loaded_mtime:  # a run that is training replaces the file
                evaluator = PolicyEvaluator(load(path), changes)
                loaded_mtime = mtime
            if env is None:
                env = stack.enter_context(contextlib.closing(evaluator.env(1, film=True)))
            rate = env.simulator.pictures_per_second * (arguments.speed or 1)
            camera = evaluator.camera(env, arguments.saliency, functools.partial(window.show, pictures_per_second=rate))
            scores = play(
                env,
                evaluator.player,
                1,
                evaluator.seed(episode),
                observer=camera,
                should_stop=lambda: not window.is_open,
            )
            print(
                f"Game {episode + 1}, by the policy of step {evaluator.player.card.step:,}: {scores.mean_score:g}",
                flush=True,
            )
    return 0
