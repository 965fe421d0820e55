"""Any observation and action space, and envs that break their contract."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from envs.errors import EnvError
from envs.gym import Gym
from envs.settings import InputError

VECTOR = spaces.Box(-1, 1, (2,))


class Scripted(gymnasium.Env):
    """Shows one observation for ever. `reset`, `step` and `render` replace what those return."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, space=VECTOR, shows=(0.0, 0.0), actions=None, info=None, render_mode=None, **answers):
        self.observation_space, self.action_space = space, actions or spaces.Discrete(2)
        self.shows, self.info, self.render_mode, self.answers = shows, info or {}, render_mode, answers

    def answer(self, name, default):
        if isinstance(answer := self.answers.get(name, default), Exception):
            raise answer
        return answer

    def reset(self, *, seed=None, options=None):
        return self.answer("reset", (self.shows, self.info))

    def step(self, action):
        Scripted.taken = action
        return self.answer("step", (self.shows, 0.0, False, False, self.info))

    def render(self):
        return self.answer("render", np.zeros((8, 8, 3), np.uint8))


gymnasium.register("Scripted-v0", Scripted, max_episode_steps=50)


def started(settings=None, film=False, **options):
    env = Gym(game="Scripted-v0", kwargs=options, **settings or {}).build(1, film=film)
    env.reset(0)
    return env


@pytest.mark.parametrize(
    ("first", "dtype", "top"),
    [(False, np.uint8, 255), (True, np.uint8, 255), (False, np.float32, 1), (True, np.float64, 255)],
)
def test_a_screen_is_the_same_in_every_form(first, dtype, top):
    pixels = np.random.default_rng(0).integers(256, size=(40, 60, 3))
    shown = ((pixels.transpose(2, 0, 1) if first else pixels) * top / 255).astype(dtype)
    settings = {"frame_shape": (40, 60), "grayscale": False}
    env = started(settings, space=spaces.Box(0, top, shown.shape, dtype), shows=shown)
    assert env.spec.is_image and env.observation.array.shape == (1, 4, 40, 60, 3)
    np.testing.assert_array_equal(env.observation.array[0, -1], pixels)


@pytest.mark.parametrize(
    ("space", "sides", "frame_bytes"),
    [
        (spaces.Box(0, 255, (4, 84, 84), np.uint8), (84, 84, 4), 4 * 84 * 84),
        (spaces.Box(0, 255, (84, 84, 4), np.uint8), (84, 84, 4), 4 * 84 * 84),
        (spaces.Box(0, 255, (4, 40, 60, 3), np.uint8), (40, 60, 12), 12 * 40 * 60),
        (spaces.Box(0, 1, (10, 10, 10), bool), (10, 10, 10), 1000),
        (spaces.Box(0, 1, (12, 8, 8)), (8, 8, 12), 4 * 768),
        (spaces.Box(-np.inf, np.inf, (2, 10, 20)), (10, 20, 2), 4 * 400),
        (spaces.Box(0, 1, (10, 10)), (10, 10, 1), 400),
        (spaces.MultiBinary((6, 7)), (6, 7, 1), 42),
        (spaces.Box(-np.inf, np.inf, (5, 5)), None, 100),  # a table
        (spaces.Box(0, 1, (3, 3, 2)), None, 72),
    ],
)
def test_other_pictures_are_kept_as_they_come(space, sides, frame_bytes):
    env = started(space=space, shows=(shown := space.sample()))
    assert (env.spec.picture and env.spec.picture.sides, env.spec.frame_bytes) == (sides, frame_bytes)
    np.testing.assert_array_equal(env.observation.array[0], shown)


def test_the_layout_can_be_given_and_the_plan_says_it():
    options = {"space": spaces.Box(0, 1, (6, 6, 8)), "shows": np.zeros((6, 6, 8))}
    guessed, told, flat = (
        Gym(game="Scripted-v0", kwargs=options, layout=x) for x in ("auto", "channels_first", "numbers")
    )
    assert [game.spec().picture.sides for game in (guessed, told)] == [(6, 6, 8), (6, 8, 6)]
    assert "picture, channels last" in guessed.describe() and "6x6x8 numbers" in flat.describe()


def test_a_dict_becomes_its_picture_and_then_its_numbers():
    space = spaces.Dict(
        a=spaces.Tuple([spaces.Discrete(3, start=1), VECTOR]),
        b=spaces.Box(0, 10, (2, 5, 5), np.uint8),
        c=spaces.Text(5),
    )
    board = np.arange(50, dtype=np.uint8).reshape(2, 5, 5) % 11
    options = {"space": space, "shows": {"a": (3, [0.5, -0.25]), "b": board, "c": "go"}}
    env = started(**options)
    np.testing.assert_allclose(
        env.observation.array[0], [*board.transpose(1, 2, 0).ravel() / 10, 0, 0, 1, 0.5, -0.25], 1e-6
    )
    assert (
        env.spec.picture.sides == (5, 5, 2)
        and "c: text, left out" in Gym(game="Scripted-v0", kwargs=options).describe()
    )


def test_a_large_screen_in_a_dict_is_shrunk():
    space = spaces.Dict(camera=spaces.Box(0, 255, (3, 100, 120), np.uint8), speed=VECTOR)
    env = started(space=space, shows={"camera": np.full((3, 100, 120), 51, np.uint8), "speed": [1, -1]})
    np.testing.assert_allclose(env.observation.array[0], [*[0.2] * 84 * 84, 1, -1], 1e-6)


@pytest.mark.parametrize(
    ("space", "joint", "action", "taken"),
    [
        (spaces.MultiDiscrete([2, 3], start=[5, 0]), True, 4, [6, 1]),
        (spaces.MultiDiscrete([2, 3], start=[5, 0]), False, [0.1, 0.9, 0, 0.2, 0.8], [6, 2]),
        (spaces.MultiBinary(2), True, 2, [1, 0]),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2, start=-1)]), False, [0, 1, 1, 0], (1, -1)),
        (spaces.Box(0, 1, (1,), np.int64), False, [0.7], [1]),
        (spaces.Box(-3, 3, (2,), np.int8), False, [-1.6, 0.4], [-2, 0]),
        (spaces.Box(-1, 1, (1,), np.int64), True, 0, [-1]),
    ],
)
def test_actions_arrive_in_the_envs_own_space(space, joint, action, taken):
    started({"joint_actions": joint}, actions=space).step([action])
    assert Scripted.taken in space and list(Scripted.taken) == list(taken)


def test_each_part_of_an_action_has_its_mask():
    options = {"actions": spaces.MultiDiscrete([2, 3]), "info": {"action_mask": ([0, 1], [1, 0, 1])}}
    assert np.flatnonzero(started({"joint_actions": True}, **options).observation.mask).tolist() == [3, 5]
    started(**options).step([[0.9, 0.1, 0.1, 0.7, 0.2]])
    assert Scripted.taken.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reset": np.zeros(2)}, r"reset must return \(observation, info\).* an array of shape \(2,\)"),
        ({"step": (np.zeros(2), 0, False, {})}, "step must return .* 4 values"),
        ({"shows": np.zeros(3)}, r"the shape \(3,\), and observation_space says \(2,\)"),
        ({"shows": np.zeros((3, 2)), "space": spaces.Box(0, 1, (2, 3))}, r"the shape \(3, 2\)"),
        ({"shows": None}, "should hold numbers"),
        ({"step": ([0, np.nan], 0, False, False, {})}, "observation holds NaN"),
        ({"step": ([0, 0], np.nan, False, False, {})}, "NaN as reward"),
        ({"step": ([0, 0], [1, 2], False, False, {})}, "one value as reward"),
        ({"space": spaces.Discrete(3), "shows": -1}, r"-1, which is not in Discrete\(3\)"),
        ({"space": spaces.Dict(a=VECTOR, b=VECTOR), "shows": {"a": [0, 0]}}, r"observation\['b'\] is missing"),
        ({"space": spaces.Box(0, 1, (32, 32)), "shows": np.full((32, 32), 200.0)}, "says 0 to 1"),
        ({"space": spaces.Box(0, 255, (32, 32), np.uint8), "shows": np.full((32, 32), 0.5)}, "says 0 to 255"),
        ({"space": None}, "observation_space must be one of gymnasium.spaces"),
        ({"info": {"action_mask": [1, 1, 1]}}, "3 flags"),
        ({"render": np.zeros((8, 8, 4), np.uint8)}, "RGBA"),
        ({"render": np.zeros((3, 8, 8), np.uint8)}, r"render must return an RGB array"),
    ],
)
def test_a_broken_contract_is_named(options, message):
    with pytest.raises(InputError, match=f"Scripted-v0 breaks Gymnasium's interface: .*{message}"):
        Gym(game="Scripted-v0", kwargs=options).check()


def test_what_is_unambiguous_is_accepted():
    step = [np.ones((1, 2), np.int64), np.array([2.5]), np.array([False]), 0, None]
    Gym(game="Scripted-v0", kwargs={"step": step, "render": RuntimeError("no display")}).check()
    env = started(film=True, step=step, render=np.full((8, 8), 0.2))
    transition = env.step([0])
    assert transition.rewards.tolist() == [2.5] and transition.successor.array.tolist() == [[1, 1]]
    np.testing.assert_array_equal(env.simulator.pictures()[0], np.full((8, 8, 3), 51, np.uint8), strict=True)


@pytest.mark.parametrize("method", ["reset", "step"])
def test_the_envs_own_error_is_no_oserror_and_keeps_its_cause(method):
    with pytest.raises(EnvError, match="Scripted-v0 raised FileNotFoundError: level") as caught:
        started(**{method: FileNotFoundError("level.txt")}).step([0])
    assert isinstance(caught.value.__cause__, FileNotFoundError) and not isinstance(caught.value, OSError)


def test_missing_pygame_names_the_extra():
    env = started(film=True, render=gymnasium.error.DependencyNotInstalled("pygame is not installed"))
    with pytest.raises(InputError, match=r'pip install "\.\[play\]"'):
        env.simulator.pictures()


def test_wrappers_apply_innermost_first():
    clip, stack = ("gymnasium.wrappers.ClipReward", {"max_reward": 1}), ["FrameStackObservation", {"stack_size": 3}]
    wrappers = [clip, stack, "gymnasium.wrappers.FlattenObservation"]
    transition = started({"wrappers": wrappers}, step=(np.zeros(2), 5, False, False, {}), shows=np.zeros(2)).step([0])
    assert transition.rewards.tolist() == [1] and transition.successor.array.shape == (1, 6)


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        ("gymnasium.wrappers.FlatenObservation", "Did you mean FlattenObservation"),
        ("no_such_module.Shaping", "no_such_module cannot be imported"),
        ("json.dumps", "not a subclass of gymnasium.Wrapper"),
        (("gymnasium.wrappers.ClipReward", {"most": 1}), "cannot take {'most': 1}"),
        (("gymnasium.wrappers.ClipReward", 1), "a pair of text and a dict"),
    ],
)
def test_bad_wrappers(wrapper, message):
    with pytest.raises(InputError, match=message):
        started({"wrappers": [wrapper]})


def test_a_smaller_camera_is_scaled_as_it_would_be_alone():
    sides = {"front": 48, "wrist": 32}
    space = spaces.Dict({name: spaces.Box(0, 255, (side, side, 3), np.uint8) for name, side in sides.items()})
    shows = {name: np.full((side, side, 3), 51, np.uint8) for name, side in sides.items()}
    env = started(space=space, shows=shows)
    np.testing.assert_allclose(env.observation.array[0], np.full(48 * 48 + 32 * 32, 0.2), rtol=1e-6)
    assert env.spec.picture.small_pictures == ((48 * 48, 48 * 48 + 32 * 32),)
    assert started({"revision": 1}, space=space, shows=shows).observation.array[0, -1] == 51


class Dot(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 255, (40, 40), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = -1
        return self.step(0)[0], {}

    def step(self, action):
        self.place += 1
        return 255 * np.eye(40, k=self.place, dtype=np.uint8), 0.0, self.place == 9, False, {}


class OwnStack(gymnasium.Wrapper):
    """Hides the wrapper that it stacks with."""

    def __init__(self, env):
        super().__init__(env)
        inner = gymnasium.wrappers.FrameStackObservation(env, 3)
        self.reset, self.step, self.observation_space = inner.reset, inner.step, inner.observation_space


gymnasium.register("Dot-v0", Dot)
gymnasium.register("OwnStack-v0", lambda: OwnStack(Dot()))
gymnasium.register("Normalised-v0", lambda: gymnasium.wrappers.NormalizeReward(Dot()))


def test_three_frames_are_not_taken_for_colours():
    stacked = Gym(game="Dot-v0", wrappers=[("FrameStackObservation", {"stack_size": 3})])
    with pytest.raises(InputError, match=r"successive frames.*'planes'"):
        Gym(game="OwnStack-v0").check()
    for game in (stacked, Gym(game="OwnStack-v0", layout="planes")):
        game.check()
        (env := game.build(1)).reset(0)
        env.step([0]), env.step([0])
        np.testing.assert_array_equal(env.observation.array[0], [255 * np.eye(40, k=k) for k in range(3)])
    assert stacked.reads_otherwise_at(1) and not Gym(game="Dot-v0").reads_otherwise_at(1)


@pytest.mark.parametrize(
    ("settings", "instead"),
    [
        ({"game": "Dot-v0", "wrappers": ["NormalizeObservation"]}, "observations"),
        ({"game": "Normalised-v0"}, "rewards"),
    ],
)
def test_a_wrapper_with_running_statistics_is_refused(settings, instead):
    with pytest.raises(InputError, match=f"Gym.normalize_{instead} = True"):
        Gym(**settings).check()


def test_an_action_stays_inside_bounds_that_float32_cannot_hold():
    env = started(actions=(space := spaces.Box(0.7, 0.8, (2,), np.float64)))
    env.step(np.float32([[0, 1]]))
    assert Scripted.taken in space and Scripted.taken.tolist() == [0.7, 0.8]
