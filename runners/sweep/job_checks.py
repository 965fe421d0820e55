"""What a sweep checks before any job starts: that bindings take effect, agents build, and saved runs can continue."""

import dataclasses
import functools
from collections.abc import Sequence

from agents.config import Config
from agents.memory.replay import Replay
from agents.networks.builder import Network
from agents.networks.transfer import Transfer, check_input_scaling
from agents.networks.unread import TORSO_FIELDS
from envs.game import Game
from envs.settings import InputError
from runners.config.experiment import Experiment
from runners.config.gin_files import Binding
from runners.config.resolve import GAME_BINDINGS, cleaned, refuse_unused
from runners.storage.folder import RunFolder
from runners.storage.policies import load_policy
from runners.sweep.axes import SEED
from runners.sweep.job import JobState
from runners.system.startup import require_extra
from runners.training.build import build_agent, check_expert
from runners.training.continuation import RunConflict, check_against_saved_run, is_done
from runners.training.plan import weights_disk_bytes
from runners.training.request import Request

_TORSO_DEFAULTS = {f"Network.{field}": getattr(Network, field) for field in TORSO_FIELDS}


@dataclasses.dataclass
class BindingUse:
    """Which of the user's bindings take effect. Each must do so in some job. They are known by origin and name."""

    used: set[tuple[str, str]] = dataclasses.field(default_factory=set)
    why_unused: dict[tuple[str, str], str] = dataclasses.field(default_factory=dict)  # in some job

    @property
    def never_used(self) -> list[str]:
        """The reason for each binding that has taken effect in no job so far."""
        return [reason for key, reason in self.why_unused.items() if key not in self.used]

    def refuse_never_used(self) -> None:
        if self.never_used:
            raise InputError(f"{self.never_used[0]} It fits no other run of this sweep either.")

    def merge(self, other: "BindingUse") -> None:
        self.used |= other.used
        self.why_unused |= other.why_unused

    def add_job(self, bindings: Sequence[Binding], config: Config) -> None:
        """Notes which of `bindings` take effect in a job's resolved config."""
        effective = config.bindings()
        run = f"{config[Experiment].agent} on {config[Game].game}"
        for binding in bindings:
            key = (binding.origin, binding.name)
            if binding.inherited or binding.name in GAME_BINDINGS or key in self.used:
                continue
            if binding.name in _TORSO_DEFAULTS and cleaned(binding) == _TORSO_DEFAULTS[binding.name]:
                continue  # any torso has the default, so that shows nothing
            if _takes_effect(binding, config, effective):
                self.used.add(key)
                continue
            try:
                refuse_unused([binding], config, run)
                reason = f"{binding.origin}: {binding.name} = {binding.value!r} would have no effect on {run}."
            except InputError as error:
                reason = str(error)
            self.why_unused[key] = reason


def _takes_effect(binding: Binding, config: Config, effective: dict) -> bool:
    if binding.name == "Network.torso" and not config[Game].spec().is_image:
        return binding.value == config[Network].torso  # a convolutional one gave way to the MLP
    if binding.name in _TORSO_DEFAULTS:  # where the torso never reads it, it went back to its default
        return cleaned(binding) == effective[binding.name]
    return binding.name in effective


class BuildChecks:
    """Finds what only building shows, such as frames too small for the network. Each method is built once."""

    def __init__(self, allow_imports: bool) -> None:
        self._bytes: dict[str, int] = {}
        self._load_policy = functools.cache(functools.partial(load_policy, allow_imports=allow_imports))
        self._checked_games: set[str] = set()

    def weights_bytes(self, config: Config, point: Sequence[Binding]) -> int:
        """Builds the agent, and returns the bytes that its weights take in all of a run's checkpoints and policies."""
        method = [binding.value for binding in point if binding.name not in (SEED, *GAME_BINDINGS)]
        key = repr((method, config[Game].spec().observation_shape))
        if key not in self._bytes:
            self._bytes[key] = weights_disk_bytes(build_agent(config, scaling=None))
        return self._bytes[key]

    def check_new_run(self, config: Config) -> None:
        """Refuses a new run whose env does not work, or whose starting policies do not fit it."""
        game = config[Game]
        if config[Experiment].wandb:
            require_extra("wandb", "wandb", "Experiment.wandb")
        if repr(game) not in self._checked_games:
            self._checked_games.add(repr(game))
            game.check()
        transfer = config[Transfer]
        if transfer.policy and not transfer.run:
            source = self._load_policy(transfer.policy, "Transfer.policy")
            source.check_fits(game, "Transfer.policy", same_game=False)
            check_input_scaling(source.model, game.spec(), transfer)
        replay = config.get(Replay)
        if replay and replay.warmup_policy:
            check_expert(self._load_policy(replay.warmup_policy, "Replay.warmup_policy"), game)


def state_on_disk(request: Request, allow_changed_code: bool) -> JobState:
    """Returns whether a job has finished or waits. Refuses one that cannot continue the run in its folder."""
    folder = RunFolder(request.run_dir)
    try:
        record = folder.read_record()
    except InputError:
        return JobState.WAITING  # damage fails this run alone, with the reason in its log
    if not record:
        if request.config[Transfer].run:
            check_against_saved_run(request)
        return JobState.WAITING
    if not folder.config.exists():
        return JobState.WAITING
    try:
        check_against_saved_run(request, allow_changed_code=allow_changed_code)
    except RunConflict as conflict:
        raise InputError(f"{conflict.reason}To start anew, give another --sweep_dir, or move that run away.") from None
    return JobState.FINISHED if is_done(request.config, record) else JobState.WAITING
