import pytest

from envs.settings import InputError


def labels(analysis):
    return [method.label for method in analysis.methods]


def test_games_and_seeds_of_one_config_are_one_method(write_run, analysed):
    write_run("a", bindings={"Replay.capacity": 1e5, "Network.sizes": [1, 2]})
    write_run("b", bindings={"Replay.capacity": 100000, "Network.sizes": (1, 2)}, seed=1)
    write_run("c", bindings={"Replay.capacity": 100000, "Network.sizes": (1, 2)}, game="qbert", name="config")
    analysis = analysed()
    assert labels(analysis) == ["fast"]
    assert {game: len(runs) for game, runs in analysis.methods[0].games.items()} == {"pong": 2, "qbert": 1}
    assert analysis.notices == []


@pytest.mark.parametrize(
    ("change", "label", "setting"),
    [
        ({"protocol": {"sticky_probability": 0.25}}, "fast [sticky_probability=0.25]", "Atari.sticky_probability"),
        ({"protocol": {"max_episode_frames": 18000}}, "fast [max_episode_frames=18000]", "Atari.max_episode_frames"),
        (
            {"bindings": {"Experiment.max_minutes": 5}, "neutral_bindings": ["Experiment.max_minutes"]},
            "fast [max_minutes=5]",
            "Experiment.max_minutes",
        ),
        ({"steps": 2000}, "fast [2k steps]", "Experiment.steps"),
        (
            {"bindings": {"Filters.eval": ["noise"]}, "neutral_bindings": ["Filters.eval"]},
            "fast [Filters.eval=('noise')]",
            "Filters.eval",
        ),
    ],
)
def test_protocols_are_kept_apart_and_the_report_says_so(write_run, analysed, change, label, setting):
    write_run("a")
    write_run("b", seed=1, **change)
    analysis = analysed()
    assert labels(analysis)[1] == label
    assert f"2 protocols, which differ in {setting}." in analysis.notices[0]
    assert [len(comparison.seeds) for comparison in analysis.comparisons] == [1, 1]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"agent": "dqn"}, ["ddqn", "dqn"]),
        ({"bindings": {"Replay.n_step": 3}}, ["fast (n_step=1)", "fast (n_step=3)"]),
        ({"protocol": {"num_envs": 8}}, ["fast (num_envs=16)", "fast (num_envs=8)"]),
        (
            {"bindings": {"Exploration.eval_epsilon": 0.05}, "neutral_bindings": ["Exploration.eval_epsilon"]},
            ["fast (eval_epsilon=none)", "fast (eval_epsilon=0.05)"],
        ),
        ({"backend": "jax"}, ["fast (backend=tensorflow)", "fast (backend=jax)"]),
        ({"bindings": {"Replay.n_step": 3}, "name": "slow"}, ["fast", "slow"]),
        ({"bindings": {"Network.sizes": list(range(40))}}, ["fast (sizes=none)", "fast (variant 2)"]),
    ],
)
def test_methods_are_named_by_what_differs_and_compared(write_run, analysed, change, expected):
    write_run("a")
    write_run("b", **change)
    analysis = analysed()
    assert labels(analysis) == expected
    assert [len(comparison.seeds) for comparison in analysis.comparisons] == [2]


def test_a_protocol_too_long_to_spell_out_goes_by_its_name(write_run, analysed):
    write_run("a")
    write_run("b", protocol={"sticky_probability": 0.25, "max_episode_frames": 18000})
    assert labels(analysed()) == ["fast [P1]", "fast [P2]"]


def test_one_config_on_atari_and_gymnasium_is_named_by_env(write_run, analysed):
    write_run("a")
    write_run("b", game="CartPole-v1", protocol={"env": "Gym"})
    assert labels(analysed()) == ["fast", "fast [Gym]"]


def test_user_code_is_told_apart_by_content_not_by_place(write_run, analysed):
    write_run("a", modules={"/home/net.py": "aaa"})
    write_run("b", modules={"C:\\code\\net.py": "aaa"}, seed=1)
    write_run("c", modules={"/home/net.py": "bbb"}, seed=2)
    analysis = analysed()
    assert [len(method.runs) for method in analysis.methods] == [2, 1]
    assert "same user code" in analysis.notices[0]


def test_neutral_bindings_are_pooled_with_a_notice(write_run, analysed):
    for seed in range(2):
        period = "Experiment.eval_period_steps"
        write_run(f"s{seed}", seed=seed, bindings={period: seed + 1}, neutral_bindings=[period])
    assert analysed().notices == ["fast pools runs that differ in Experiment.eval_period_steps."]


def test_a_seed_run_again_under_another_commit_is_compared(write_run, analysed):
    for commit in ("after", "before"):
        write_run(commit, code={"version": "1", "commit": commit})
    assert labels(analysed()) == ["fast (Qcade=1 after)", "fast (Qcade=1 before)"]


def test_a_copy_of_a_run_is_not_another_seed(write_run, analysed):
    write_run("backup", status="stopped", step=200)
    write_run("original")
    analysis = analysed()
    assert [run.name for run in analysis.runs] == ["runs/original"]
    assert "repeats the config, game and seed of runs/original" in analysis.left_out["runs/backup"]


@pytest.mark.parametrize(
    ("rename", "expected"),
    [
        (["fast (n_step=3) = n=3"], ["fast (n_step=1) [400 steps]", "n=3 [400 steps]", "fast (n_step=1) [2k steps]"]),
        (["fast (n_step=1)=A", "fast (n_step=3)=B"], ["A [400 steps]", "B [400 steps]", "A [2k steps]"]),
        (["fast (n_step=1) [2k steps]=Long"], ["fast (n_step=1) [400 steps]", "fast (n_step=3) [400 steps]", "Long"]),
        (["fast (nstep=3)=B"], r"Did you mean fast \(n_step=3\)"),
        (["fast (n_step=3)="], "expected OLD=NEW"),
        (["fast (n_step=3)=fast (n_step=1)"], "two methods"),
    ],
)
def test_methods_can_be_renamed(write_run, analysed, rename, expected):
    write_run("a")
    write_run("b", bindings={"Replay.n_step": 3})
    write_run("c", steps=2000)
    if isinstance(expected, list):
        assert labels(analysed(rename=rename)) == expected
    else:
        with pytest.raises(InputError, match=expected):
            analysed(rename=rename)


def test_the_learners_settings_make_methods_of_one_protocol(write_run, analysed):
    for name, on in (("raw", False), ("scaled", True)):
        write_run(name, protocol={"env": "Gym", "normalize_rewards": on, "normalize_observations": on})
    analysis = analysed()
    assert (len(analysis.methods), len(analysis.protocols)) == (2, 1)


def test_seeds_of_other_code_are_never_pooled(write_run, analysed):
    old, new = {"version": "1", "digest": "aa"}, {"version": "1", "digest": "bb"}
    for seed, code in enumerate([old, old, new, new | {"began": old}]):
        write_run(f"seed{seed}", seed=seed, code=code)
    assert [[run.seed for run in method.runs] for method in analysed().methods] == [[0, 1], [2], [3]]


def test_a_commit_that_leaves_the_learning_code_alone_splits_no_method(write_run, analysed):
    for seed, commit in enumerate(("before", "after")):
        write_run(commit, seed=seed, code={"version": "1", "commit": commit, "digest": "same"})
    analysis = analysed()
    assert [len(method.runs) for method in analysis.methods] == [2] and not analysis.notices
