import pytest

from envs.settings import InputError
from runners.report.curve_figures import PUBLISHED, make_panel
from runners.report.curves import SCORE_BY_FRAMES, SCORE_BY_STEPS
from runners.report.published_curves import read_published

HEADER = "agent,game,frames,mean_score\n"


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        path = tmp_path / "paper.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "dqn,ms_pacman,1000,-1.5\nDQN,ms_pacman,2000,3\n",
        "\ufeffagent;game;frames;mean_score\r\ndqn;MsPacman;2000;3\r\n;;;\r\ndqn;MsPacman;1000;-1.5",
        "Table 2\n\nMean Score\tFrames\tGame\tAgent\n-1.5\t1e3\tMs. Pac-Man\tdqn\n3\t2E+03\tms pacman\tdqn\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved, text):
    (curve,) = read_published(saved(text))
    assert (curve.label, curve.game_key) == ("dqn (paper)", "mspacman")
    assert (list(curve.scores.index), list(curve.scores)) == ([1000, 2000], [-1.5, 3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a header row"),
        ("agent,game,steps,score\ndqn,pong,1,2\n", "agent, game, frames, mean_score"),
        (HEADER, "no curves"),
        (HEADER + 'dqn,pong,1000,"1,234"\n', "line 2: mean_score is '1,234'"),
        (HEADER + "dqn,pong,1,000,3\n", "line 2 has more cells"),
        (HEADER + "dqn,pong,1000,nan\n", "line 2: mean_score is 'nan'"),
        (HEADER + "dqn,pong,0.5,1\n", "whole count"),
        (HEADER + "dqn,pong,1000\n", "line 2 has no mean_score"),
        (HEADER + "dqn,pong,1000,1\ndqn,pong,1000,2\n", "line 3: dqn on pong already has another score"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_place(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_published(saved(text))


def test_another_encoding_is_refused_with_the_fix(saved):
    with pytest.raises(InputError, match="Save it as CSV UTF-8"):
        read_published(saved(HEADER, "utf-16"))


def test_published_curves_are_drawn_over_frames_and_enter_no_statistic(saved, write_run, analysed):
    write_run("a")
    analysis = analysed(published=[saved(HEADER + "dqn,pong,1000,1\ndqn,pong,2000,2\ndqn,pong,9000,3\n")])
    drawn = [
        make_panel(analysis.games[0], plot, ["fast"]).published for plot in (SCORE_BY_STEPS, SCORE_BY_FRAMES, PUBLISHED)
    ]
    assert [[list(series.index) for series in curves.values()] for curves in drawn] == [
        [],
        [[1000, 2000]],
        [[1000, 2000, 9000]],
    ]
    assert [method.label for method in analysis.comparisons[0].aggregates] == ["fast"]


def test_curves_for_other_games_get_a_notice(saved, write_run, analysed):
    write_run("a")
    assert "other games" in analysed(published=[saved(HEADER + "dqn,qbert,1000,1\n")]).notices[0]
