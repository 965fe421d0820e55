"""Turns configs and axes into jobs, each of them resolved and checked. It writes nothing."""

import argparse
import contextlib
import dataclasses
import math
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import keras

from agents.algorithms.apex import Apex
from agents.config import Config
from envs.game import Game
from envs.games import parse_game
from envs.gym import Gym
from envs.settings import InputError
from runners.apex.assembly import workers_bytes
from runners.config import shipped
from runners.config.experiment import Experiment
from runners.config.gin_files import Binding, GinFiles, read_gin_files
from runners.config.render import config_text
from runners.config.resolve import GAME_BINDINGS
from runners.config.suites import SUITES
from runners.sweep.axes import AGENT, SEED, SweepAxes, read_axes, short_names
from runners.sweep.folder import SweepFolder
from runners.sweep.isolation import in_fresh_process
from runners.sweep.job import JOBS_FOLDER, Job
from runners.sweep.job_checks import BindingUse, BuildChecks, state_on_disk
from runners.sweep.saved_configs import saved_job_config, shipped_today, with_saved_bindings, with_saved_copies
from runners.training.continuation import differences, old_reading, over_saved_config, with_schedule_span
from runners.training.finding import suits_mujoco_ppo
from runners.training.memory_estimates import frames_gpu_bytes, memory_bytes, network_gpu_bytes
from runners.training.plan import replay_disk_bytes
from runners.training.request import Request, game_notices, load_wrappers, make_request, paper_notices, sweep_run_name

_MANY_RUNS = 1000


@dataclasses.dataclass
class SweepPlan:
    """The jobs of a sweep or of one of its configs, and what planning them brought to light."""

    jobs: list[Job] = dataclasses.field(default_factory=list)
    notices: list[str] = dataclasses.field(default_factory=list)
    binding_use: BindingUse = dataclasses.field(default_factory=BindingUse)
    has_user_code: bool = False


def plan_sweep(arguments: argparse.Namespace, sweep_dir: Path) -> SweepPlan:
    """Returns a job for each config and each point of the axes."""
    axes = read_axes(arguments)
    size = max(1, len(arguments.gin_file)) * math.prod(map(len, axes.varied))
    if size > _MANY_RUNS:
        print(f"Checking {size:,} runs, which takes a while.", file=sys.stderr)
    whole = SweepPlan()
    for index, names in enumerate(config_names(arguments, sweep_dir)):
        own_axes = axes if arguments.gin_file else axes.narrowed(AGENT, index)
        # What one config's modules registered stays in this process, and must not decide whether the next is valid.
        if whole.has_user_code:
            plan = in_fresh_process("".join(names), _plan_config, names, own_axes, arguments, sweep_dir)
        else:
            plan = _plan_config(names, own_axes, arguments, sweep_dir)
        whole.jobs += plan.jobs
        whole.notices += plan.notices
        whole.binding_use.merge(plan.binding_use)
        whole.has_user_code |= plan.has_user_code
    whole.binding_use.refuse_never_used()
    # Seed by seed, so that a sweep cut short has something to say about every game and method.
    whole.jobs = sorted(_distinct(whole.jobs, whole.notices), key=lambda job: job.seed)
    whole.notices = list(dict.fromkeys(whole.notices))
    return whole


def config_names(arguments: argparse.Namespace, sweep_dir: Path) -> list[list[str]]:
    """Returns the gin files of each config. As in training, an agent alone means its paper's settings."""
    if arguments.gin_file:
        return [[name] for name in dict.fromkeys(arguments.gin_file)]
    names = {agent: [agent] if agent in shipped.CONFIGS else [] for agent in arguments.agents}
    if "ppo" in names and arguments.games and not any((sweep_dir / JOBS_FOLDER).glob("*ppo-*/ppo.gin")):
        with contextlib.suppress(InputError):  # such a game is refused with its run
            if all(not parse_game(game) and suits_mujoco_ppo(Gym(game=game)) for game in arguments.games):
                names["ppo"] = ["mujoco_ppo"]
    return [names[agent] for agent in arguments.agents]


def _plan_config(names: list[str], axes: SweepAxes, arguments: argparse.Namespace, sweep_dir: Path) -> SweepPlan:
    path_before = list(sys.path)
    planner = Planner(names, axes.bindings(), arguments, sweep_dir)
    planner.plan.jobs = [planner.job(point) for point in axes.points()]
    sys.path[:] = path_before
    return planner.plan


class Planner:
    """Makes the jobs of one config. It reads the files once, so an edit meanwhile changes none of them."""

    def __init__(
        self, names: list[str], choices: Iterable[Binding], arguments: argparse.Namespace, sweep_dir: Path
    ) -> None:
        """`choices` are all the bindings that a job may get."""
        self._arguments = arguments
        self._sweep_dir = sweep_dir
        path_before = list(sys.path)
        self.files = read_gin_files(names)
        # Every job's wrappers are loaded first, so that all runs save the same code.
        load_wrappers(self.files, [])
        for binding in choices:
            load_wrappers(self.files, [binding])
        self._python_path = [folder for folder in sys.path if folder not in path_before]
        self.plan = SweepPlan(has_user_code=bool(self.files.code.imports))
        self._builds = BuildChecks(arguments.allow_imports)

        saved_copies = SweepFolder(sweep_dir, None).shipped_configs
        self._has_saved_copies = saved_copies is not None
        todays = shipped_today(self.files.shipped_names)
        self._shipped_configs = {name: (saved_copies or {}).get(name, bindings) for name, bindings in todays.items()}
        if self._shipped_configs != todays:
            self.files = with_saved_copies(self.files, self._shipped_configs, sweep_dir)
            self._note_older_copy()

    def job(self, point: Sequence[Binding], prefix: str = "") -> Job:
        """Returns the job for the config with the bindings in `point`. Its name begins with `prefix`."""
        files = self.files
        arguments = self._arguments
        try:
            config = self._resolve(files.bindings, point)
            name = prefix + _job_name(files, config, point)
            config = self._as_first_planned(name, config, point)
            experiment = config[Experiment]
            request = Request(config, "+".join(files.names) or experiment.agent, self._sweep_dir / name, files.code)
            weights_bytes = self._builds.weights_bytes(with_schedule_span(request, experiment.steps).config, point)
            if not (request.run_dir / "checkpoints").exists():  # a run soon outgrows the policies that it starts from
                self._builds.check_new_run(config)
        except InputError as error:
            raise InputError(f"In {', '.join([*files.names, *_describe(point)])}: {error}") from None
        self.plan.binding_use.add_job([*files.bindings, *point], config)
        self.plan.notices += [*game_notices([*files.bindings, *point]), *paper_notices(files, config)]

        apex = config.get(Apex)
        estimate = memory_bytes(config) + workers_bytes(config)
        flags = [f"--backend={keras.backend.backend()}"]
        if arguments.allow_changed_code:
            flags.append("--allow_changed_code")
        return Job(
            name=name,
            sweep_dir=self._sweep_dir,
            config_name=request.name,
            config_text=config_text(config, files.code.imports),
            sources=files.code.sources,
            python_path=self._python_path,
            seed=experiment.seed,
            steps=experiment.steps,
            threads=arguments.threads,
            actor_cores=apex.num_actors * apex.actor_cpus if apex else config.bindings().get("Gym.processes", 0),
            has_actors=apex is not None,
            memory_bytes=int(arguments.memory_gb * 1e9) if arguments.memory_gb else estimate,
            disk_bytes=replay_disk_bytes(config) + weights_bytes,
            flags=flags,
            gpu_bytes=network_gpu_bytes(config) + frames_gpu_bytes(config, sys.maxsize),
            shipped_configs=self._shipped_configs,
            state=state_on_disk(request, arguments.allow_changed_code),
            game=config[Game].game,
            eval_period_steps=experiment.eval_period_steps,
        )

    def _as_first_planned(self, name: str, config: Config, point: Sequence[Binding]) -> Config:
        """Returns `config`, or for a job that was planned before, the config that its own saved file gives."""
        found = saved_job_config(self._sweep_dir, name)
        if found is None:
            return config
        path, saved = found
        if old_reading(saved):
            config = self._resolve([*old_reading(saved), *self.files.bindings], point)
        if self._has_saved_copies or not self.files.shipped_names:
            return config
        saved = [binding for binding in saved if binding.name != "Experiment.schedule_steps"]
        bindings = over_saved_config(saved, self.files.bindings, point, ["Experiment.max_minutes"])
        first_planned = self._resolve(with_saved_bindings(self.files, bindings, path).bindings, point)
        if differences(first_planned, config):
            self._note_older_copy()
        return first_planned

    def _note_older_copy(self) -> None:
        self.plan.notices.append(
            f"The shipped {' and '.join(self.files.shipped_names)}.gin has changed since this sweep began. "
            "Its runs keep the older one. To use today's, give another --sweep_dir."
        )

    def _resolve(self, file_bindings: Sequence[Binding], point: Sequence[Binding]) -> Config:
        """Returns a job's config, in which each binding applies only where it fits.

        A run that goes past its suite's budget must be evaluated there too, to compare with published scores.
        """
        files = dataclasses.replace(self.files, bindings=_optional(file_bindings))
        config = make_request(files, _optional(point), self._sweep_dir).config
        suite = SUITES.get(self._arguments.suite)
        period = config[Experiment].eval_period_steps
        if not suite or config[Experiment].steps <= suite.steps or suite.steps % period == 0:
            return config
        evaluations = math.ceil(suite.steps / period)
        while suite.steps % evaluations:
            evaluations += 1
        shorter = Binding("Experiment.eval_period_steps", suite.steps // evaluations)
        self.plan.notices.append(f"{shorter.name} becomes {shorter.value:,}, to fall on step {suite.steps:,}.")
        return make_request(files, _optional([*point, shorter]), self._sweep_dir).config


def _optional(bindings: Sequence[Binding]) -> list[Binding]:
    """Returns the bindings marked as inherited, so that a config with no use for one does not refuse it."""
    return [binding._replace(inherited=True) for binding in bindings]


def _describe(point: Sequence[Binding]) -> list[str]:
    """Returns, in words, the choices that tell a job from its neighbours, but for the seed."""
    words = []
    for binding in point:
        if binding.origin in ("--grid", "--search"):
            words.append(f"{binding.name} = {binding.value!r}")
        elif binding.origin == "--agents" or binding.name in GAME_BINDINGS:
            words.append(str(binding.value))
    return words


def _job_name(files: GinFiles, config: Config, point: Sequence[Binding]) -> str:
    """Returns the name of a job's folder. It does not depend on the other jobs, so that a sweep can grow."""
    experiment = config[Experiment]
    stem = "+".join(files.names)
    parts = [stem]
    if not f"_{stem}".endswith(f"_{experiment.agent}"):
        parts.append(experiment.agent)

    effective = config.bindings()
    grid = sorted(binding.name for binding in point if binding.origin == "--grid")
    grid = [name for name in grid if name not in (SEED, AGENT, *GAME_BINDINGS)]
    for name, short_name in zip(grid, short_names(grid), strict=True):
        if name in effective:
            parts.append(f"{short_name}={effective[name]}")

    game = config[Game].game
    for binding in point:
        parsed = parse_game(binding.value) if binding.name in GAME_BINDINGS else None
        if parsed and parsed.protocol:
            game = binding.value  # two ids may mean one game under two protocols
    parts.append(game)
    return sweep_run_name("-".join(part for part in parts if part), experiment.seed)


def _distinct(jobs: list[Job], notices: list[str]) -> list[Job]:
    """Returns one job for each resolved config. A grid repeats one wherever its binding does not fit."""
    by_content: dict[tuple, Job] = {}
    by_name: dict[str, Job] = {}
    for job in jobs:
        first = by_content.setdefault((job.config_text, *sorted(job.sources.items())), job)
        if first.config_name != job.config_name:
            notices.append(f"Some runs of {job.config_name} equal those of {first.config_name}, and are made once.")
        if first is job and by_name.setdefault(job.name.lower(), job) is not job:  # some file systems ignore case
            raise InputError(f"Two different runs would share the folder {job.name}. Rename one of the gin files.")
    return list(by_content.values())
