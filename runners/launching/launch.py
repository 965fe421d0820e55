"""One launch of a run. Everything that can be refused is refused before a file is written."""

import contextlib
import dataclasses
import sys
import time
from pathlib import Path
from typing import Any

from agents.registry import AGENTS
from envs.protocol import State
from envs.settings import InputError
from runners.apex import assembly as distributed
from runners.config.experiment import Experiment
from runners.config.render import config_text
from runners.config.request import Request
from runners.config.user_code import SAVED_FOLDER
from runners.launching.continuation import continued, frozen
from runners.launching.record import exactness_changes, new_record
from runners.storage.atomic import write_bytes
from runners.storage.checkpoints import Checkpoints
from runners.storage.folder import RunFolder
from runners.training.assembly import Survey, assemble
from runners.training.evaluator import Evaluator
from runners.training.loop import Loop
from runners.training.plan import check_memory, notices, plan_lines
from runners.training.run import Run
from runners.training.signals import stop_on_signals


@dataclasses.dataclass(frozen=True)
class Options:
    """How to launch, as opposed to what to train."""

    threads: int = 1
    fresh: bool = False
    dry_run: bool = False
    eager: bool = False
    allow_changed_code: bool = False
    quiet: bool = False
    ray_address: str | None = None


@dataclasses.dataclass(frozen=True)
class Result:
    run_dir: Path
    status: str  # "finished" or "stopped"; "planned" for a dry run
    step: int
    recent_score: float | None  # the mean of the last 20 training games
    signal: int | None = None  # that stopped it


def launch(request: Request, options: Options) -> Result:
    with contextlib.ExitStack() as cleanup:
        return _Launch(request, options, cleanup).run()


class _Launch:
    def __init__(self, request: Request, options: Options, cleanup: contextlib.ExitStack) -> None:
        self.request, self.options, self.cleanup = request, options, cleanup
        self.started = time.monotonic()
        self.folder = RunFolder(request.run_dir)
        self.is_distributed = AGENTS[request.config[Experiment].agent].distributed
        cleanup.callback(self.folder.unlock)

    def run(self) -> Result:
        folder, options, experiment = self.folder, self.options, self.request.config[Experiment]
        if options.ray_address is not None and not self.is_distributed:
            raise InputError(f"--ray_address would have no effect: {experiment.agent} trains in one process.")
        existing = folder.read_record()
        # A run that was killed before it wrote its config holds nothing yet.
        previous = existing if existing and not options.fresh and (existing["step"] or folder.config.exists()) else None
        if previous:
            self.request = continued(self.request, folder, previous, options.allow_changed_code)
            is_done = experiment.is_finished(previous["step"], previous["episodes"], previous["recent_score"])
            if previous["status"] == "finished" and is_done and not options.dry_run:
                return self._already_finished(previous)
        else:
            self.request = frozen(self.request, experiment.steps)
        if existing and not options.dry_run:
            folder.lock()
        check_memory(self.request.config)
        saved = self._checkpoint(previous) if previous else None
        run = self._build(saved, previous)
        text = config_text(self.request.config, self.request.code.imports)
        if options.dry_run:
            self._say(f"\n{text}")
            return Result(folder.path, "planned", run.record["step"], run.record["recent_score"])
        if saved:
            self._say(f"Continuing from step {saved['loop']['step']:,}.")
            run.restore(saved)
        else:
            run.loop.start()
        del saved  # or its copy of the weights would stay for the whole run
        self._claim(existing is not None, run.record, text)
        with stop_on_signals() as stop:
            try:
                status = run.train(text, stop, self.started, options.quiet)
            except Exception:
                with contextlib.suppress(OSError):  # the disk may be what failed
                    folder.write_record(run.record | {"status": "failed"})
                raise
        return Result(folder.path, status, run.loop.step, run.tally.recent_score, stop.signal)

    def _already_finished(self, record: dict[str, Any]) -> Result:
        self._say(f"{self.folder.path} is already finished. A larger --steps extends it, and --fresh starts again.")
        if self.request.config[Experiment].drop_replay_when_finished:
            self.folder.lock()
            self._checkpoints().drop_replay()
        return Result(self.folder.path, "finished", record["step"], record["recent_score"])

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

    def _assemble(self, saved: State | None) -> tuple[Loop, Survey, Evaluator]:
        config, options = self.request.config, self.options
        if self.is_distributed:
            return distributed.assemble(self.request, options.threads, options.eager, saved, options.ray_address)
        return *assemble(config, options.threads, options.eager, saved), Evaluator(config, options.threads)

    def _build(self, saved: State | None, previous: dict[str, Any] | None) -> Run:
        request, threads = self.request, self.options.threads
        loop, survey, evaluator = self._assemble(saved)
        self.cleanup.callback(loop.close)
        self.cleanup.callback(evaluator.close)
        record = new_record(request, threads, loop.agent.path.name)
        self._say("\n".join(plan_lines(request, loop, survey, record)))
        if self.is_distributed:
            record["bit_exact"] = False
            self._say(f"Actors:   {distributed.describe(request.config, self.options.ray_address)}")
        for notice in () if self.options.quiet else notices(request, loop, survey):
            self._notice(notice)
        if saved and previous:
            changes = exactness_changes(previous, record)
            changes += ["your code has changed"] * (previous["modules"] != record["modules"])
            changes += ["the saved replay was dropped, and will fill again"] * (saved["memory"] is None)
            if changes:
                self._notice(f"The run continues, but is no longer bit-exact: {'; '.join(changes)}.")
            record |= {name: previous[name] for name in ("seconds", "episodes", "recent_score")}
            record |= {"step": saved["loop"]["step"], "bit_exact": previous["bit_exact"] and not changes}
        return Run(loop, survey, evaluator, self.folder, record)

    def _claim(self, existed: bool, record: dict[str, Any], text: str) -> None:
        folder = self.folder
        if existed and self.options.fresh:
            self._say(f"Moved the earlier run to {folder.move_aside()}.")
        folder.lock()
        if not existed and folder.read_record():
            raise InputError(f"Another process has just started a run in {folder.path}.")
        folder.remove_partial_files()
        folder.write_record(record)  # first, since it marks the folder as ours
        for name, source in self.request.code.sources.items():
            write_bytes(folder.path / SAVED_FOLDER / name, source)
        write_bytes(folder.config, text.encode())

    def _say(self, message: str) -> None:
        if not self.options.quiet:
            print(message, flush=True)

    def _notice(self, message: str) -> None:
        print(f"Note: {message}", file=sys.stderr, flush=True)
