"""One launch of a run, from top to bottom: resolve, check, build, loop and save.

Everything that can be refused is refused before a file is written.
"""

import contextlib
import dataclasses
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from agents.networks.transfer import Transfer
from agents.policy_check import check_policy
from agents.registry import AGENTS
from envs.game import Game
from envs.protocol import State
from envs.settings import InputError
from runners.apex import assembly as apex
from runners.config.experiment import Experiment
from runners.config.gin_files import Binding, GinFiles
from runners.config.render import config_text
from runners.config.user_code import SAVED_FOLDER
from runners.storage import risks, trust
from runners.storage.atomic import write_bytes
from runners.storage.checkpoints import Checkpoints
from runners.storage.folder import RunFolder
from runners.storage.logs import check_tables
from runners.storage.record import RunRecord
from runners.system.paths import fixed, shown
from runners.system.signals import stop_on_signals
from runners.system.startup import require_extra
from runners.training.build import allow_policies, build_trainer
from runners.training.continuation import check_against_saved_run, is_done, is_past_budget
from runners.training.duration import resume_seconds, show_seconds
from runners.training.evaluator import evaluator_for
from runners.training.finding import find_request
from runners.training.memory_estimates import check_memory
from runners.training.plan import notices, plan_lines
from runners.training.provenance import continued_record, new_record, reasons_not_exact
from runners.training.request import Request
from runners.training.run import OnEvaluation, TrainingRun

_LONG_SECONDS = 8
_MANY_ENVS = 64  # a count and not a time, so that the same command always says the same things


@dataclasses.dataclass(frozen=True)
class LaunchOptions:
    """How to launch, as opposed to what to train."""

    threads: int = 1
    fresh: bool = False
    dry_run: bool = False
    eager: bool = False
    allow_imports: bool = False
    allow_changed_code: bool = False
    quiet: bool = False
    ray_address: str | None = None
    on_evaluation: OnEvaluation | None = None
    own_process: bool = False  # so that all of its CPU time is the run's


@dataclasses.dataclass(frozen=True)
class Result:
    run_dir: Path
    status: str  # "finished" or "stopped"; "planned" for a dry run
    step: int
    recent_score: float | None  # the mean of the last 20 training episodes
    signal: int | None = None  # that stopped it


def launch(files: GinFiles, overrides: Sequence[Binding], run_dir: Path | None, options: LaunchOptions) -> Result:
    """Trains what gin files and flags describe, in `run_dir` or in the folder that they imply."""
    # Resolve.
    return launch_request(find_request(files, overrides, run_dir, options.fresh), options)


def launch_request(request: Request, options: LaunchOptions) -> Result:
    started, cpu_started = time.monotonic(), time.process_time()

    # Check.
    request = check_against_saved_run(request, options.fresh, options.allow_changed_code)
    _check_request(request, options)
    # The way to the folder may lead through something that --fresh moves, as `--run_dir=..` does.
    folder = RunFolder(fixed(request.run_dir).resolve() if options.fresh else request.run_dir)
    folder_was_used = folder.read_record() is not None
    earlier = request.previous
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(folder.unlock)
        if earlier and is_done(request.config, earlier) and not options.dry_run:
            return _already_finished(request, options, folder, earlier)
        if folder_was_used and not options.dry_run:
            folder.lock()
        check_memory(request.config)
        checkpoint, parent = _starting_checkpoint(request, folder)
        if earlier and checkpoint and not parent and not options.dry_run:
            saved_step = checkpoint["loop"]["step"]
            if is_past_budget(request.config, saved_step):  # run.json was a save behind
                return _already_finished(request, options, folder, dataclasses.replace(earlier, step=saved_step))

        # Build.
        run = _build_run(request, options, folder, checkpoint, cleanup)
        if earlier and checkpoint and not parent:
            _carry_record_over(run, earlier, checkpoint)
        text = config_text(request.config, request.code.imports)
        if options.dry_run:
            _say(options, f"\n{text}")
            return Result(_as_asked(request, folder), "planned", run.record.step, run.record.recent_score)
        if checkpoint:
            _restore(run, options, checkpoint, parent)
        else:
            run.loop.start()
        del checkpoint  # or its copy of the weights would stay for the whole run

        # Loop and save.
        with stop_on_signals() as stop:
            _claim_folder(request, options, run, text, folder_was_used)
            cpu_started = 0 if options.own_process else cpu_started
            status = run.train(text, stop, started, options.quiet, cpu_started, options.on_evaluation)
        for finding in run.findings:
            _say(options, f"Finding, {finding.name}: {finding.message}")
        return Result(_as_asked(request, folder), status, run.loop.step, run.totals.recent_score, stop.signal)


def _check_request(request: Request, options: LaunchOptions) -> None:
    experiment = request.config[Experiment]
    recipe = AGENTS[experiment.agent]
    if options.ray_address is not None and not recipe.distributed:
        raise InputError(f"--ray_address would have no effect: {experiment.agent} trains in one process.")
    request.config.check_savable()
    recipe.check_loss(experiment.agent)
    if experiment.wandb:
        require_extra("wandb", "wandb", "Experiment.wandb")


def _already_finished(request: Request, options: LaunchOptions, folder: RunFolder, record: RunRecord) -> Result:
    experiment = request.config[Experiment]
    if not options.quiet:
        for notice in request.notices:
            _note(notice)
    if record.status == "finished":
        _say(options, f"{request.run_dir} is already finished. A larger --steps extends it, and --fresh starts again.")
        if experiment.drop_replay_when_finished:
            folder.lock()
            Checkpoints(folder.checkpoints).drop_replay()
    else:
        _say(
            options,
            f"{request.run_dir} is already at step {record.step:,}, past the {experiment.steps:,} asked for, so it is "
            f"left as it is. --steps={record.steps} continues it, and --fresh starts again.",
        )
    return Result(_as_asked(request, folder), "finished", record.step, record.recent_score)


def _starting_checkpoint(request: Request, folder: RunFolder) -> tuple[State | None, Checkpoints | None]:
    """Returns the state to go on from, if there is one, and the checkpoints of Transfer.run if it came from those."""
    if request.previous:
        checkpoint = Checkpoints(folder.checkpoints).newest(_note)
        if checkpoint:
            check_tables(folder.path)
            return checkpoint, None
        if request.previous.step:
            raise InputError(
                f"{folder.path} reached step {request.previous.step:,}, but {folder.checkpoints} holds no "
                "checkpoint to continue from. --fresh moves the run aside and starts again."
            )
    parent_dir = request.config[Transfer].run
    if not parent_dir:
        return None, None
    parent = Checkpoints(RunFolder(Path(parent_dir)).checkpoints)
    checkpoint = parent.newest(_note)
    if checkpoint is None:
        raise InputError(f"Transfer.run: {parent.folder} holds no checkpoint.")
    if checkpoint["memory"] is None:
        _note("That run's replay was dropped, so this one fills a new one first.")
    # The new run has no logs, policies or checkpoints of its own yet.
    done_at = checkpoint["done_at"] | {"save": -1, "series": -1}
    return checkpoint | {"log_lengths": {}, "best_score": None, "done_at": done_at}, parent


def _build_run(
    request: Request, options: LaunchOptions, folder: RunFolder, checkpoint: State | None, cleanup: contextlib.ExitStack
) -> TrainingRun:
    """Builds the agent, its memory and its envs, and prints the plan."""
    config, game = request.config, request.config[Game]
    is_distributed = AGENTS[config[Experiment].agent].distributed
    if options.allow_imports:
        allow_policies(config)
    if is_distributed:
        loop, random_play, evaluator = apex.build_trainer(
            request, options.threads, options.eager, checkpoint, options.ray_address
        )
    else:
        if not options.quiet and game.num_envs >= _MANY_ENVS and game.opening_seconds(options.threads):
            _note(f"Opening {game.num_envs} envs takes about {show_seconds(game.opening_seconds(options.threads))}.")
        loop, random_play = build_trainer(config, options.threads, options.eager, checkpoint)
        evaluator = evaluator_for(config, options.threads)
    cleanup.callback(loop.close)
    cleanup.callback(evaluator.close)
    if not checkpoint:
        check_policy(loop.agent, random_play.held_out)
    record = new_record(request, options.threads, loop.agent.path.name)
    if not options.quiet:
        print("\n".join(plan_lines(request, loop, random_play, record)), flush=True)
        if is_distributed:
            print(f"Actors:   {apex.describe(config, options.ray_address)}", flush=True)
        for notice in notices(request, loop, random_play):
            _note(notice)
    return TrainingRun(loop, random_play, evaluator, folder, record)


def _carry_record_over(run: TrainingRun, earlier: RunRecord, checkpoint: State) -> None:
    reasons = reasons_not_exact(run.record, earlier, checkpoint)
    run.record = continued_record(run.record, earlier, checkpoint)
    if earlier.damage:
        _note(f"{earlier.damage}, so it is written anew. Whether the run stays bit-exact is unknown.")
    if reasons:
        _no_longer_exact(run, reasons)


def _restore(run: TrainingRun, options: LaunchOptions, checkpoint: State, parent: Checkpoints | None) -> None:
    whose = f" of {shown(parent.folder.parent)}" if parent else ""
    _say(options, f"Continuing from step {checkpoint['loop']['step']:,}{whose}.")
    if not options.quiet and "env" in checkpoint["loop"]:  # Ape-X's actors start new episodes
        seconds = resume_seconds(run.agent.config, checkpoint["loop"]["env"], options.threads)
        if seconds > _LONG_SECONDS:
            _note(f"Playing the open games again, to bring them back, takes about {show_seconds(seconds)}.")
    mismatch = run.restore(checkpoint, parent)
    if mismatch:
        _no_longer_exact(run, [mismatch])


def _no_longer_exact(run: TrainingRun, reasons: list[str]) -> None:
    _note(f"The run continues, but is no longer bit-exact: {'; '.join(reasons)}.")
    run.record = dataclasses.replace(run.record, bit_exact=False)


def _claim_folder(request: Request, options: LaunchOptions, run: TrainingRun, text: str, was_used: bool) -> None:
    """Locks the folder, and writes what identifies the run: its record, the user's modules and its config."""
    folder = run.folder
    if was_used and options.fresh:
        _say(options, f"Moved the earlier run to {folder.move_aside()}.")
    folder.lock()
    if not was_used and folder.read_record():
        raise InputError(f"Another process has just started a run in {folder.path}.")
    folder.remove_partial_files()
    run.write_record()  # first, since it marks the folder as ours
    values = request.config.bindings()
    trust.remember([*risks.in_code(request.code), *risks.in_bindings(values), *risks.in_training(values)])
    for name, source in request.code.sources.items():
        write_bytes(folder.path / SAVED_FOLDER / name, source)
    write_bytes(folder.config, text.encode())


def _as_asked(request: Request, folder: RunFolder) -> Path:
    """Returns the run's folder as the user wrote it, if that path still leads there."""
    if request.run_dir.resolve() == folder.path.resolve():
        return request.run_dir
    return folder.path


def _say(options: LaunchOptions, message: str) -> None:
    if not options.quiet:
        print(message, flush=True)


def _note(message: str) -> None:
    print(f"Note: {message}", file=sys.stderr, flush=True)
