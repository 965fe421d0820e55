"""Qcade's Python API. Every name in `__all__` keeps working in later releases; docs/api.md describes them.

Set KERAS_BACKEND before importing this to use JAX.
"""

import sys

from runners.system import hardware, startup

if "keras" not in sys.modules:
    startup.start_backend(None, hardware.usable_cores(), own_process=False)

from agents.algorithms.apex import Apex
from agents.algorithms.iqn import IQN, IQNAgent
from agents.algorithms.policy_gradient import PolicyGradient, PolicyGradientAgent
from agents.algorithms.ppo import PPO
from agents.algorithms.pqn import PQN
from agents.algorithms.q_learning import QAgent
from agents.algorithms.r2d2 import R2D2
from agents.algorithms.sac import SAC
from agents.algorithms.spr import SPR, SPRAgent
from agents.algorithms.td3 import TD3
from agents.algorithms.twin_critics import TwinCritics
from agents.base import Agent, Blueprint
from agents.clock import QLearning, Resets
from agents.experience import Decision, Lesson, Loss, Tensor
from agents.memory.replay import Batch, Replay, ReplayMemory, Window, Windows
from agents.memory.rollout import Block, Rollout, RolloutMemory
from agents.networks.augmentation import Augmentation, augmented
from agents.networks.builder import Builder, Network
from agents.networks.torsos import Torso
from agents.networks.transfer import Transfer
from agents.parts.exploration import Exploration, OrnsteinUhlenbeck
from agents.parts.heads import CategoricalHead, Head, QuantileHead, ScalarHead
from agents.parts.losses import huber, masked, select
from agents.parts.targets import DoubleTarget, MaxTarget, Munchausen, Target
from agents.parts.updates import Optimizer
from agents.registry import Recipe
from agents.schedules import Schedule
from envs.atari import Atari
from envs.filters import Filters
from envs.gym import Gym
from envs.protocol import Observation, Transition
from envs.settings import InputError, Settings, setting
from qcade.api import build, curves, diagnose, evaluate, load, settings, train
from qcade.loops import open_run, replay_arrays, save_policy
from qcade.policies import Policy
from qcade.registration import register_agent, register_env, register_network, register_optimizer
from runners.config.experiment import Experiment
from runners.diagnosis import Finding
from runners.evaluation.play import Scores
from runners.training.checks import check_bootstraps, check_learns, check_remembers, check_resumes
from runners.training.launch import Result

__all__ = [  # noqa: RUF022
    # Running
    "settings", "build", "train", "evaluate", "Result", "Scores", "InputError",
    # After training
    "load", "Policy", "curves", "diagnose", "Finding", "open_run", "replay_arrays", "save_policy",
    # Settings, by their names in gin
    "Experiment", "Atari", "Gym", "Filters", "Network", "Optimizer", "Transfer", "Replay", "Rollout", "QLearning",
    "Exploration", "ScalarHead", "QuantileHead", "CategoricalHead", "Munchausen", "PQN", "PolicyGradient", "PPO",
    "OrnsteinUhlenbeck", "Apex", "Augmentation", "Resets", "Windows", "SPR", "IQN",
    "R2D2", "TwinCritics", "SAC", "TD3",
    # Registering and checking your own parts
    "register_agent", "register_network", "register_env", "check_learns", "check_bootstraps", "check_resumes",
    "check_remembers", "register_optimizer",
    # What they are made from
    "Settings", "setting", "Schedule", "Recipe", "Agent", "QAgent", "PolicyGradientAgent", "Head", "Target",
    "MaxTarget", "DoubleTarget", "ReplayMemory", "RolloutMemory", "Torso", "huber", "masked", "select",
    "SPRAgent", "IQNAgent", "augmented",
    # What they take and return
    "Blueprint", "Builder", "Observation", "Transition", "Decision", "Batch", "Window", "Block", "Loss", "Lesson",
    "Tensor",
]  # fmt: skip
