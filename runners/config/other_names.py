"""Our names for what Dopamine and RL Baselines3 Zoo call something else. Nothing heavy is imported here."""

from typing import NamedTuple


class Name(NamedTuple):
    ours: str
    dopamine: str = ""  # several are parted by spaces
    zoo: str = ""
    note: str = ""


BINDINGS = (
    Name("Experiment.agent", "agent_name"),
    Name("Experiment.steps", "num_iterations training_steps", "n_timesteps", "the whole run, in agent steps"),
    Name("Experiment.eval_steps", "evaluation_steps"),
    Name("Atari.game", "game_name"),
    Name("Gym.game", "environment_name"),
    Name("Atari.num_envs or Gym.num_envs", "", "n_envs"),
    Name("Atari.history or Gym.history", "stack_size", "frame_stack"),
    Name("Atari.frame_shape", "screen_size", "", "a height and a width"),
    Name("Atari.sticky_probability", "sticky_actions", "", "True is 0.25"),
    Name("Atari.life_loss_terminal", "terminal_on_life_loss"),
    Name("Atari.max_episode_frames", "max_steps_per_episode", "", "in frames, 4 to a step"),
    Name("Gym.wrappers", "", "env_wrapper"),
    Name("Gym.kwargs", "", "env_kwargs"),
    Name("Gym.normalize_observations and Gym.normalize_rewards", "", "normalize"),
    Name("Network.torso and Network.hidden_units", "network", "policy policy_kwargs net_arch"),
    Name("Optimizer.name", "optimizer"),
    Name("Optimizer.learning_rate", "learning_rate", "learning_rate"),
    Name("Optimizer.epsilon", "eps"),
    Name("Optimizer.max_gradient_norm", "", "max_grad_norm"),
    Name("QLearning.discount or PolicyGradient.discount", "gamma", "gamma"),
    Name("QLearning.target_period_steps", "target_update_period", "target_update_interval"),
    Name("QLearning.soft_target_rate", "", "tau"),
    Name(
        "Exploration.epsilon",
        "epsilon_train epsilon_decay_period",
        "exploration_fraction exploration_final_eps exploration_initial_eps",
        "one schedule, such as [(0, 1.0), ('10%', 0.01)]",
    ),
    Name("Exploration.eval_epsilon", "epsilon_eval"),
    Name("Replay.capacity", "replay_capacity max_capacity", "buffer_size"),
    Name("Replay.warmup_steps", "min_replay_history", "learning_starts"),
    Name("Replay.batch_size or Rollout.minibatches", "batch_size", "batch_size", "the second counts batches"),
    Name("Replay.steps_per_update", "update_period", "train_freq gradient_steps", "steps of all envs, for one update"),
    Name("Replay.n_step", "update_horizon"),
    Name("Replay.prioritized", "replay_scheme"),
    Name("CategoricalHead.atoms or QuantileHead.quantiles", "num_atoms", "n_quantiles"),
    Name("CategoricalHead.min_value and CategoricalHead.max_value", "vmin vmax"),
    Name("Rollout.length_steps", "", "n_steps", "of PPO"),
    Name("Rollout.epochs", "", "n_epochs"),
    Name("PolicyGradient.trace_decay", "", "gae_lambda"),
    Name("PolicyGradient.entropy_weight", "", "ent_coef"),
    Name("PolicyGradient.value_weight", "", "vf_coef", "twice theirs, as it weighs half the squared error"),
    Name("PolicyGradient.normalize_advantages", "", "normalize_advantage"),
)
FLAGS = (
    Name("--agent", "", "--algo"),
    Name("--game", "", "--env"),
    Name("--steps", "", "--n-timesteps -n"),
    Name("--gin_file", "--gin_files", "--conf-file -conf"),
    Name("--gin_param", "", "--hyperparams -params --env-kwargs"),
    Name("--run_dir", "--base_dir", "--log-folder -f"),
    Name("--threads", "", "--num-threads"),
    Name("--gpu", "", "--device"),
    Name("--gin_param=Experiment.eval_period_steps=N", "", "--eval-freq"),
    Name("--gin_param=Experiment.eval_episodes=N", "", "--eval-episodes"),
    Name("--gin_param=Experiment.checkpoint_period_steps=N", "", "--save-freq"),
)


def binding_hint(name: str) -> str:
    """Returns a sentence that gives our name for `DQNAgent.gamma` or `n_timesteps`, or an empty one."""
    return _hint(name.rpartition(".")[2], BINDINGS)


def flag_hint(flag: str) -> str:
    """Returns a sentence that gives our name for a flag such as --algo or --gamma, or an empty one."""
    hint = _hint(flag, FLAGS)
    if hint:
        return hint
    hint = binding_hint(flag.lstrip("-").replace("-", "_"))
    return f"{hint} Set it with --gin_param." if hint else ""


def _hint(word: str, names: tuple[Name, ...]) -> str:
    for name in names:
        if word.replace("_", "-") in f"{name.dopamine} {name.zoo}".replace("_", "-").split():
            note = f" ({name.note})" if name.note else ""
            return f" Did you mean {name.ours}{note}?"
    return ""
