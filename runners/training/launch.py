"""One launch of a run. Everything that can be refused is refused before a file is written."""

import contextlib
import dataclasses
import sys
import time
import uuid
from pathlib import Path
from typing import Any

from agents.networks.transfer import Transfer
from agents.policy_check import check_policy
from agents.registry import AGENTS
from envs.game import Game
from envs.protocol import State
from envs.settings import InputError
from runners.apex import assembly as distributed
from runners.config.experiment import Experiment
from runners.config.render import config_text
from runners.config.user_code import SAVED_FOLDER
from runners.storage import risks, trust
from runners.storage.atomic import write_bytes
from runners.storage.checkpoints import Checkpoints
from runners.storage.folder import RunFolder
from runners.storage.logs import check_tables
from runners.system.paths import fixed, shown
from runners.system.signals import stop_on_signals
from runners.system.startup import require_extra
from runners.training.build import RandomPlayStats, allow_policies, build_trainer
from runners.training.continuation import is_done, is_past_budget
from runners.training.duration import resume_seconds, show_seconds
from runners.training.evaluator import Evaluator, evaluator_for
from runners.training.loop import Trainer
from runners.training.plan import check_memory, notices, plan_lines
from runners.training.provenance import earlier_code, exactness_changes, new_record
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
    quiet: bool = False
    ray_address: str | None = None
    on_evaluation: OnEvaluation | None = None
    own_process: bool = False  # so that all of its CPU time is the run's


@dataclasses.dataclass(frozen=True)
class Result:
    run_dir: Path
    status: str  # "finished" or "stopped"; "planned" for a dry run
    step: int
    recent_score: float | None  # the mean of the last 20 training games
    signal: int | None = None  # that stopped it


def launch(request: Request, options: LaunchOptions) -> Result:
    """`request` is a settled one."""
    with contextlib.ExitStack() as cleanup:
        return _Launch(request, options, cleanup).run()


class _Launch:
    def __init__(self, request: Request, options: LaunchOptions, cleanup: contextlib.ExitStack) -> None:
        self.request, self.options, self.cleanup = request, options, cleanup
        self.started = time.monotonic()
        self.cpu_started = 0 if options.own_process else time.process_time()
        # The way to the folder may lead through something that --fresh moves, as `--run_dir=..` does.
        self.folder = RunFolder(fixed(request.run_dir).resolve() if options.fresh else request.run_dir)
        self.is_distributed = AGENTS[request.config[Experiment].agent].distributed
        cleanup.callback(self.folder.unlock)

    def run(self) -> Result:
        folder, options, experiment = self.folder, self.options, self.request.config[Experiment]
        if options.ray_address is not None and not self.is_distributed:
            raise InputError(f"--ray_address would have no effect: {experiment.agent} trains in one process.")
        self.request.config.check_savable()
        AGENTS[experiment.agent].check_loss(experiment.agent)
        if experiment.wandb:
            require_extra("wandb", "wandb", "Experiment.wandb")
        existing, previous = folder.read_record(), self.request.previous
        if previous and is_done(self.request.config, previous) and not options.dry_run:
            return self._already_finished(previous)
        if existing and not options.dry_run:
            folder.lock()
        check_memory(self.request.config)
        if options.allow_imports:
            allow_policies(self.request.config)
        saved = self._checkpoint(previous) if previous else None
        if previous and saved and is_past_budget(self.request.config, saved["loop"]["step"]) and not options.dry_run:
            return self._already_finished(previous | {"step": saved["loop"]["step"]})  # run.json was a save behind
        if saved:
            check_tables(folder.path)
        parent = None if saved else self._parent()
        if parent:
            saved = self._inherited(parent)
        run = self._build(saved, None if parent else previous)
        text = config_text(self.request.config, self.request.code.imports)
        if options.dry_run:
            self._say(f"\n{text}")
            return Result(self._run_dir(), "planned", run.record["step"], run.record["recent_score"])
        if saved:
            whose = f" of {shown(parent.folder.parent)}" if parent else ""
            self._say(f"Continuing from step {saved['loop']['step']:,}{whose}.")
            self._foretell_wait(saved)
            if reason := run.restore(saved, parent):
                self._no_longer_exact(run.record, [reason])
        else:
            run.loop.start()
        del saved  # or its copy of the weights would stay for the whole run
        run.on_evaluation = options.on_evaluation
        with stop_on_signals() as stop:
            self._claim(existing is not None, run.record, text)
            try:
                status = run.train(text, stop, self.started, options.quiet, self.cpu_started)
            except Exception as error:
                with contextlib.suppress(OSError):  # the disk may be what failed
                    folder.write_record(run.record | {"status": "failed", "failure": type(error).__name__})
                raise
        return Result(self._run_dir(), status, run.loop.step, run.totals.recent_score, stop.signal)

    def _run_dir(self) -> Path:
        """As it was asked for, if that still leads there."""
        asked = self.request.run_dir
        return asked if asked.resolve() == self.folder.path.resolve() else self.folder.path

    def _already_finished(self, record: dict[str, Any]) -> Result:
        for notice in () if self.options.quiet else self.request.notices:
            self._notice(notice)
        if record["status"] != "finished":
            self._say(
                f"{self.request.run_dir} is already at step {record['step']:,}, past the "
                f"{self.request.config[Experiment].steps:,} asked for, so it is left as it is. "
                f"--steps={record['steps']} continues it, and --fresh starts again."
            )
            return Result(self._run_dir(), "finished", record["step"], record["recent_score"])
        self._say(f"{self.request.run_dir} is already finished. A larger --steps extends it, and --fresh starts again.")
        if self.request.config[Experiment].drop_replay_when_finished:
            self.folder.lock()
            self._checkpoints().drop_replay()
        return Result(self._run_dir(), "finished", record["step"], record["recent_score"])

    def _checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder.checkpoints, self.request.config[Experiment].checkpoints_kept)

    def _checkpoint(self, previous: dict[str, Any]) -> State | None:
        saved = self._checkpoints().newest(self._notice)
        if saved is None and previous["step"]:
            raise InputError(
                f"{self.folder.path} reached step {previous['step']:,}, but {self.folder.checkpoints} holds no "
                "checkpoint to continue from. --fresh moves the run aside and starts again."
            )
        return saved

    def _parent(self) -> Checkpoints | None:
        name = self.request.config[Transfer].run
        return Checkpoints(RunFolder(Path(name)).checkpoints, kept=2) if name else None

    def _inherited(self, parent: Checkpoints) -> State:
        """The parent's newest checkpoint, as that of a run with no logs, policies or checkpoints yet."""
        if (saved := parent.newest(self._notice)) is None:
            raise InputError(f"Transfer.run: {parent.folder} holds no checkpoint.")
        if saved["memory"] is None:
            self._notice("That run's replay was dropped, so this one fills a new one first.")
        return saved | {"log_lengths": {}, "best_score": None, "done_at": saved["done_at"] | {"save": -1, "series": -1}}

    def _assemble(self, saved: State | None) -> tuple[Trainer, RandomPlayStats, Evaluator]:
        config, options = self.request.config, self.options
        if self.is_distributed:
            return distributed.build_trainer(self.request, options.threads, options.eager, saved, options.ray_address)
        game = config[Game]
        if not options.quiet and game.num_envs >= _MANY_ENVS and (seconds := game.opening_seconds(options.threads)):
            self._notice(f"Opening {game.num_envs} envs takes about {show_seconds(seconds)}.")
        return *build_trainer(config, options.threads, options.eager, saved), evaluator_for(config, options.threads)

    def _build(self, saved: State | None, previous: dict[str, Any] | None) -> TrainingRun:
        request, threads = self.request, self.options.threads
        loop, random_play, evaluator = self._assemble(saved)
        self.cleanup.callback(loop.close)
        self.cleanup.callback(evaluator.close)
        if not saved:
            check_policy(loop.agent, random_play.held_out)
        record = new_record(request, threads, loop.agent.path.name)
        if not self.options.quiet:
            self._say("\n".join(plan_lines(request, loop, random_play, record)))
        if self.is_distributed:
            record["bit_exact"] = False
            self._say(f"Actors:   {distributed.describe(request.config, self.options.ray_address)}")
        for notice in () if self.options.quiet else notices(request, loop, random_play):
            self._notice(notice)
        if (earlier_id := (previous or {}).get("wandb_id")) or request.config[Experiment].wandb:
            record["wandb_id"] = earlier_id or uuid.uuid4().hex[:12]
        if previous and not request.copies:  # as with --run_dir alone, which says nothing of how the run began
            del record["recipes"]
            record |= {name: previous[name] for name in previous.keys() & {"recipes"}}
        if saved and previous:
            record |= {name: previous[name] for name in ("seconds", "episodes", "recent_score")}
            record |= {"step": saved["loop"]["step"], "cpu_seconds": saved.get("cpu_seconds", saved["seconds"])}
            record["bit_exact"] &= previous.get("bit_exact", False)
            changes = exactness_changes(previous, record)
            changes += ["part of the saved replay is lost"] * bool(saved["lost_chunks"])
            changes += ["the saved replay was dropped, and will fill again"] * (saved["memory"] is None)
            record["code"] |= earlier_code(previous, record)
            if "damage" in previous:
                self._notice(
                    f"{previous['damage']}, so it is written anew. Whether the run stays bit-exact is unknown."
                )
            if changes:
                self._no_longer_exact(record, changes)
        return TrainingRun(loop, random_play, evaluator, self.folder, record)

    def _foretell_wait(self, saved: State) -> None:
        if self.options.quiet or self.is_distributed:  # actors start new games
            return
        if (seconds := resume_seconds(self.request.config, saved["loop"]["env"], self.options.threads)) > _LONG_SECONDS:
            self._notice(f"Playing the open games again, to bring them back, takes about {show_seconds(seconds)}.")

    def _no_longer_exact(self, record: dict[str, Any], reasons: list[str]) -> None:
        self._notice(f"The run continues, but is no longer bit-exact: {'; '.join(reasons)}.")
        record["bit_exact"] = False

    def _claim(self, existed: bool, record: dict[str, Any], text: str) -> None:
        folder = self.folder
        if existed and self.options.fresh:
            self._say(f"Moved the earlier run to {folder.move_aside()}.")
        folder.lock()
        if not existed and folder.read_record():
            raise InputError(f"Another process has just started a run in {folder.path}.")
        folder.remove_partial_files()
        folder.write_record(record)  # first, since it marks the folder as ours
        values = self.request.config.bindings()
        trust.remember([*risks.in_code(self.request.code), *risks.in_bindings(values), *risks.in_training(values)])
        for name, source in self.request.code.sources.items():
            write_bytes(folder.path / SAVED_FOLDER / name, source)
        write_bytes(folder.config, text.encode())

    def _say(self, message: str) -> None:
        if not self.options.quiet:
            print(message, flush=True)

    def _notice(self, message: str) -> None:
        print(f"Note: {message}", file=sys.stderr, flush=True)
