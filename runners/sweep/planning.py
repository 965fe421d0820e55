"""Turns configs and axes into jobs, and checks every one of them. It writes nothing."""

import argparse
import ast
import contextlib
import dataclasses
import functools
import itertools
import math
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import keras

from agents.algorithms.apex import Apex
from agents.config import Config
from agents.memory.replay import Replay
from agents.networks.builder import Network
from agents.networks.transfer import Transfer, check_input_scaling
from agents.networks.unread import TORSO_FIELDS
from envs.game import Game
from envs.games import parse_game
from envs.gym import Gym
from envs.literals import literal
from envs.settings import InputError
from runners.apex.assembly import workers_bytes
from runners.config import shipped
from runners.config.experiment import Experiment
from runners.config.gin_files import Binding, GinFiles, read_gin_files
from runners.config.render import config_text
from runners.config.resolve import GAME_BINDINGS, cleaned, refuse_unused
from runners.config.suites import SUITES
from runners.storage import risks, trust
from runners.storage.folder import RunFolder
from runners.storage.policies import load_policy
from runners.storage.record import read_config
from runners.sweep.axes import AGENT, SEED, Axes, read_axes
from runners.sweep.folder import SweepFolder
from runners.sweep.isolation import in_fresh_process
from runners.sweep.job import JOBS_FOLDER, Job, ShippedConfigs, State
from runners.system.startup import require_extra
from runners.training.build import build_agent, check_expert
from runners.training.continuation import (
    RunConflict,
    check_against_saved_run,
    differences,
    is_done,
    old_reading,
    over_saved_config,
    with_schedule_span,
)
from runners.training.finding import suits_mujoco_ppo
from runners.training.memory_estimates import frames_gpu_bytes, memory_bytes, network_gpu_bytes
from runners.training.plan import replay_disk_bytes, weights_disk_bytes
from runners.training.request import Request, game_notices, load_wrappers, make_request, paper_notices, sweep_run_name

_MANY_RUNS = 1000
_VALUES = ("--grid", "--search")
_TORSO_BINDINGS = {f"Network.{field}": getattr(Network, field) for field in TORSO_FIELDS}  # with their defaults


@dataclasses.dataclass
class Plan:
    jobs: list[Job] = dataclasses.field(default_factory=list)
    notices: list[str] = dataclasses.field(default_factory=list)
    fitted: set[tuple[str, str]] = dataclasses.field(default_factory=set)  # the origin and name of bindings
    misfits: dict[tuple[str, str], str] = dataclasses.field(default_factory=dict)  # and why, for one job
    has_user_code: bool = False

    @property
    def unfitted(self) -> list[str]:
        return [reason for binding, reason in self.misfits.items() if binding not in self.fitted]

    def refuse_unfitted(self) -> None:
        if self.unfitted:
            raise InputError(f"{self.unfitted[0]} It fits no other run of this sweep either.")


def config_names(arguments: argparse.Namespace, sweep_dir: Path) -> list[list[str]]:
    """The gin files of each config. As in training, an agent alone means its paper's settings."""
    if arguments.gin_file:
        return [[name] for name in dict.fromkeys(arguments.gin_file)]
    names = {agent: [agent] if agent in shipped.CONFIGS else [] for agent in arguments.agents}
    if "ppo" in names and arguments.games and not any((sweep_dir / JOBS_FOLDER).glob("*ppo-*/ppo.gin")):
        with contextlib.suppress(InputError):  # such a game is refused with its run
            if all(not parse_game(game) and suits_mujoco_ppo(Gym(game=game)) for game in arguments.games):
                names["ppo"] = ["mujoco_ppo"]
    return [names[agent] for agent in arguments.agents]


def plan_sweep(arguments: argparse.Namespace, sweep_dir: Path) -> Plan:
    axes, whole = read_axes(arguments), Plan()
    if (size := max(1, len(arguments.gin_file)) * math.prod(map(len, axes.varied))) > _MANY_RUNS:
        print(f"Checking {size:,} runs, which takes a while.", file=sys.stderr)
    for index, files in enumerate(config_names(arguments, sweep_dir)):
        own_axes = axes if arguments.gin_file else axes.narrowed(AGENT, index)
        call = (files, own_axes, arguments, sweep_dir)
        # What one config's modules registered stays in this process, and must not decide whether the next is valid.
        plan = in_fresh_process("".join(files), _plan_config, *call) if whole.has_user_code else _plan_config(*call)
        whole.jobs += plan.jobs
        whole.notices += plan.notices
        whole.fitted |= plan.fitted
        whole.misfits |= plan.misfits
        whole.has_user_code |= plan.has_user_code
    whole.refuse_unfitted()
    # Seed by seed, so that a sweep cut short has something to say about every game and method.
    whole.jobs = sorted(_distinct(whole.jobs, whole.notices), key=lambda job: job.seed)
    whole.notices = list(dict.fromkeys(whole.notices))
    return whole


def _plan_config(names: list[str], axes: Axes, arguments: argparse.Namespace, sweep_dir: Path) -> Plan:
    path_before = list(sys.path)
    planner = Planner(names, itertools.chain(axes.fixed, *axes.varied), arguments, sweep_dir)
    planner.plan.jobs = [planner.job(point) for point in axes.points()]
    sys.path[:] = path_before
    return planner.plan


class Planner:
    """Makes the jobs of one config. It reads the files once, so an edit meanwhile changes none of them."""

    def __init__(
        self, names: list[str], choices: Iterable[Binding], arguments: argparse.Namespace, sweep_dir: Path
    ) -> None:
        path_before = list(sys.path)
        self.files, self.arguments, self._sweep_dir = read_gin_files(names), arguments, sweep_dir
        for choices_of_one_run in ([], *([binding] for binding in choices)):  # first, so that all runs have one code
            load_wrappers(self.files, choices_of_one_run)
        self._python_path = [folder for folder in sys.path if folder not in path_before]
        self.plan, self._builds = (
            Plan(has_user_code=bool(self.files.code.imports)),
            _TrialBuilds(arguments.allow_imports),
        )
        at_start = SweepFolder(sweep_dir, None).shipped_configs
        self._knows_its_start = at_start is not None
        todays = _shipped_today(self.files.shipped_names)
        self._shipped_configs = {name: (at_start or {}).get(name, bindings) for name, bindings in todays.items()}
        if self._shipped_configs != todays:
            self.files = _with_shipped(self.files, self._shipped_configs, sweep_dir)
            self._note_older_copy()

    def job(self, point: Sequence[Binding], prefix: str = "") -> Job:
        files, arguments = self.files, self.arguments
        try:
            name = prefix + _job_name(files, config := self._resolve(files.bindings, point), point)
            config = self._as_begun(name, config, point)
            experiment = config[Experiment]
            request = Request(config, "+".join(files.names) or experiment.agent, self._sweep_dir / name, files.code)
            weights_bytes = self._builds.weights_bytes(with_schedule_span(request, experiment.steps).config, point)
            if not (request.run_dir / "checkpoints").exists():  # a run soon outgrows the policies that it starts from
                self._builds.check_start(config)
        except InputError as error:
            varied = [f"{b.name} = {b.value!r}" if b.origin in _VALUES else str(b.value) for b in _method(point)]
            raise InputError(f"In {', '.join([*files.names, *varied])}: {error}") from None
        _note_fit([*files.bindings, *point], config, self.plan)
        self.plan.notices += [*game_notices([*files.bindings, *point]), *paper_notices(files, config)]
        apex, estimate = config.get(Apex), memory_bytes(config) + workers_bytes(config)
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
            flags=[f"--backend={keras.backend.backend()}", *["--allow_changed_code"] * arguments.allow_changed_code],
            gpu_bytes=network_gpu_bytes(config) + frames_gpu_bytes(config, sys.maxsize),
            shipped_configs=self._shipped_configs,
            state=_state_on_disk(request, arguments.allow_changed_code),
            game=config[Game].game,
            eval_period_steps=experiment.eval_period_steps,
        )

    def _as_begun(self, name: str, config: Config, point: Sequence[Binding]) -> Config:
        """Returns the config of a job that was planned before: its own config.gin is its truth."""
        paths = [RunFolder(self._sweep_dir / name).config, *(self._sweep_dir / JOBS_FOLDER / name).glob("*.gin")]
        path = next((path for path in paths if path.is_file()), None)
        if path is None:
            return config
        try:
            saved = read_config(path).bindings
        except InputError:
            return config  # damage fails this run alone, with the reason in its log
        if old_reading(saved):
            config = self._resolve([*old_reading(saved), *self.files.bindings], point)
        if self._knows_its_start or not self.files.shipped_names:
            return config
        saved = [binding for binding in saved if binding.name != "Experiment.schedule_steps"]
        bindings = over_saved_config(saved, self.files.bindings, point, ["Experiment.max_minutes"])
        as_begun = self._resolve(with_saved_bindings(self.files, bindings, path).bindings, point)
        if differences(as_begun, config):
            self._note_older_copy()
        return as_begun

    def _note_older_copy(self) -> None:
        self.plan.notices.append(
            f"The shipped {' and '.join(self.files.shipped_names)}.gin has changed since this sweep began. "
            "Its runs keep the older one. To use today's, give another --sweep_dir."
        )

    def _resolve(self, files: Sequence[Binding], point: Sequence[Binding]) -> Config:
        """A run that goes past its suite's budget must be evaluated there too, to compare with published scores."""
        source, suite = dataclasses.replace(self.files, bindings=_optional(files)), SUITES.get(self.arguments.suite)
        config = make_request(source, _optional(point), self._sweep_dir).config
        steps, period = config[Experiment].steps, config[Experiment].eval_period_steps
        if not suite or steps <= suite.steps or suite.steps % period == 0:
            return config
        times = next(n for n in itertools.count(math.ceil(suite.steps / period)) if suite.steps % n == 0)
        period_binding = Binding("Experiment.eval_period_steps", suite.steps // times)
        self.plan.notices.append(
            f"{period_binding.name} becomes {period_binding.value:,}, to fall on step {suite.steps:,}."
        )
        return make_request(source, _optional([*point, period_binding]), self._sweep_dir).config


def _shipped_today(names: Sequence[str]) -> ShippedConfigs:
    configs = {}
    for name in names:
        bindings = read_gin_files([shipped.CONFIG_FOLDER / f"{name}.gin"]).bindings
        configs[name] = {binding.name: literal(binding.value) for binding in bindings}
    return configs


def _with_shipped(files: GinFiles, configs: ShippedConfigs, sweep_dir: Path) -> GinFiles:
    """Returns `files` with the sweep's own copies of `configs` in place of today's."""
    origin = f"The saved copy of {' and '.join(configs)}.gin in {sweep_dir}"
    try:
        saved = [
            Binding(name, ast.literal_eval(text), origin, inherited=True)
            for bindings in configs.values()
            for name, text in bindings.items()
        ]
    except (ValueError, SyntaxError, AttributeError):
        raise InputError(f"{origin} is damaged.") from None
    before = list(itertools.takewhile(lambda binding: not binding.inherited, files.bindings))
    after = [binding for binding in files.bindings[len(before) :] if not binding.inherited]
    return with_saved_bindings(files, [*before, *saved, *after], origin)


def with_saved_bindings(files: GinFiles, bindings: list[Binding], origin: object) -> GinFiles:
    """Returns `files` with `bindings` from a folder. It may be a stranger's, so they may add no risk."""

    def risks_of(some: Sequence[Binding]) -> list[trust.Risk]:
        values = {binding.name: binding.value for binding in some}
        return [*risks.in_bindings(values, game="the env"), *risks.in_training(values)]

    risk = trust.untrusted(risks_of(bindings), own=risks_of(files.bindings))
    if risk:
        raise InputError(f"{origin} {risk.text}, and the config that you named does not.")
    return dataclasses.replace(files, bindings=bindings)


def _optional(bindings: Sequence[Binding]) -> list[Binding]:
    return [binding._replace(inherited=True) for binding in bindings]


def _method(point: Sequence[Binding]) -> list[Binding]:
    """The choices that tell a job from its neighbours, but for the seed."""
    return [b for b in point if b.origin in ("--agents", *_VALUES) or b.name in GAME_BINDINGS]


def _fits(binding: Binding, config: Config, effective: dict) -> bool:
    if binding.name == "Network.torso" and not config[Game].spec().is_image:
        return binding.value == config[Network].torso  # a convolutional one gave way to the MLP
    if binding.name in _TORSO_BINDINGS:  # where the torso never reads it, it went back to its default
        return cleaned(binding) == effective[binding.name]
    return binding.name in effective


def _note_fit(bindings: Sequence[Binding], config: Config, plan: Plan) -> None:
    effective, user = config.bindings(), f"{config[Experiment].agent} on {config[Game].game}"
    for binding in bindings:
        key = (binding.origin, binding.name)
        if binding.inherited or binding.name in GAME_BINDINGS or key in plan.fitted:
            continue
        if binding.name in _TORSO_BINDINGS and cleaned(binding) == _TORSO_BINDINGS[binding.name]:
            continue  # any torso has the default, so that shows nothing
        if _fits(binding, config, effective):
            plan.fitted.add(key)
            continue
        try:
            refuse_unused([binding], config, user)
            plan.misfits[key] = f"{binding.origin}: {binding.name} = {binding.value!r} would have no effect on {user}."
        except InputError as error:
            plan.misfits[key] = str(error)


def _job_name(files: GinFiles, config: Config, point: Sequence[Binding]) -> str:
    """It does not depend on the other jobs, so a sweep can grow by more games, agents, seeds or grid values."""
    experiment, effective, game = config[Experiment], config.bindings(), config[Game].game
    for binding in point:
        if binding.name in GAME_BINDINGS and (parsed := parse_game(binding.value)) and parsed.protocol:
            game = binding.value  # two ids may mean one game under two protocols
    grid = sorted(b.name for b in point if b.origin == "--grid" and b.name not in (SEED, AGENT, *GAME_BINDINGS))
    fields = [name.partition(".")[2] for name in grid]
    values = [
        f"{field if fields.count(field) == 1 else name}={effective[name]}"
        for name, field in zip(grid, fields, strict=True)
        if name in effective
    ]
    stem = "+".join(files.names)
    agent = [] if f"_{stem}".endswith(f"_{experiment.agent}") else [experiment.agent]
    return sweep_run_name("-".join(filter(None, [stem, *agent, *values, game])), experiment.seed)


def _state_on_disk(request: Request, allow_changed_code: bool) -> State:
    folder = RunFolder(request.run_dir)
    try:
        record = folder.read_record()
    except InputError:
        return State.WAITING  # damage fails this run alone, with the reason in its log
    if not record or not folder.config.exists():
        if not record and request.config[Transfer].run:
            check_against_saved_run(request)
        return State.WAITING
    try:
        check_against_saved_run(request, allow_changed_code=allow_changed_code)
    except RunConflict as conflict:
        raise InputError(f"{conflict.reason}To start anew, give another --sweep_dir, or move that run away.") from None
    return State.FINISHED if is_done(request.config, record) else State.WAITING


def _distinct(jobs: list[Job], notices: list[str]) -> list[Job]:
    """One job for each resolved config. A grid repeats one wherever its binding does not fit."""
    by_content: dict[tuple, Job] = {}
    by_name: dict[str, Job] = {}
    for job in jobs:
        first = by_content.setdefault((job.config_text, *sorted(job.sources.items())), job)
        if first.config_name != job.config_name:
            notices.append(f"Some runs of {job.config_name} equal those of {first.config_name}, and are made once.")
        if first is job and by_name.setdefault(job.name.lower(), job) is not job:  # some file systems ignore case
            raise InputError(f"Two different runs would share the folder {job.name}. Rename one of the gin files.")
    return list(by_content.values())


class _TrialBuilds:
    """What only building shows, such as frames too small for the network. Each method is built once."""

    def __init__(self, allow_imports: bool) -> None:
        self._bytes: dict[str, int] = {}
        self._load_policy = functools.cache(functools.partial(load_policy, allow_imports=allow_imports))
        self._checked_games: set[str] = set()

    def weights_bytes(self, config: Config, point: Sequence[Binding]) -> int:
        """In all of a run's checkpoints and policies."""
        method = [b.value for b in point if b.name not in (SEED, *GAME_BINDINGS)]
        key = repr((method, config[Game].spec().observation_shape))
        if key not in self._bytes:
            self._bytes[key] = weights_disk_bytes(build_agent(config, scaling=None))
        return self._bytes[key]

    def check_start(self, config: Config) -> None:
        """What only a new run is checked for."""
        game, replay = config[Game], config.get(Replay)
        if config[Experiment].wandb:
            require_extra("wandb", "wandb", "Experiment.wandb")
        if repr(game) not in self._checked_games:
            self._checked_games.add(repr(game))
            game.check()
        if (path := config[Transfer].policy) and not config[Transfer].run:
            source = self._load_policy(path, "Transfer.policy")
            source.check_fits(game, "Transfer.policy", same_game=False)
            check_input_scaling(source.model, game.spec(), config[Transfer])
        if replay and replay.warmup_policy:
            check_expert(self._load_policy(replay.warmup_policy, "Replay.warmup_policy"), game)
