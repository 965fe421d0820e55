"""Reads run and sweep folders, finished or not, and writes one offline page with CSV tables and figures."""

import argparse
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from envs.errors import Failure
from envs.scores import reference_scores
from envs.settings import InputError, nearest
from envs.words import counted
from runners.cli.parser import Parser, number
from runners.cli.wrapper import command
from runners.config.suites import SUITES
from runners.report.analysis import analyse
from runners.report.folder import PAGE, check_destination, write_report
from runners.report.options import Band, ReportOptions
from runners.report.published_curves import game_key
from runners.report.runs import ScoreKind
from runners.report.suite_scores import SuiteScore
from runners.report.text import listing, printable
from runners.report.text import number as number_text


@command
def main(argv: Sequence[str]) -> int:
    folders, out, options = _parse(argv)
    try:
        check_destination(out)
        analysis = analyse(folders, options)
        runs = counted(len(analysis.runs), "run")
        methods = counted(len(analysis.methods), "method")
        games = counted(len(analysis.games), "game")
        print(f"Drawing {runs} of {methods} on {games}.", file=sys.stderr)
        write_report(analysis, out)
    except OSError as error:
        raise Failure(f"The report was not written: {error}") from None
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    for name, reason in analysis.left_out.items():
        print(f"Left out {name}: {reason}.", file=sys.stderr)
    for notice in analysis.notices:
        print(notice, file=sys.stderr)
    for result in analysis.suite_scores:
        print(_headline(result), file=sys.stderr)
    print(printable(str(out / PAGE)))
    return 0


def _headline(result: SuiteScore) -> str:
    """Returns a suite's result in one line, for the terminal."""
    games = counted(len(result.means.by_game), "game")
    line = f"{result.suite}, {result.label}: {number_text(result.score.value)} on {games}"
    if result.unseen:
        line += f", and {number_text(result.unseen.value)} on the unseen ones"
    line += "."
    if result.core_minutes:
        line += f" {number_text(result.core_minutes)} core-minutes a run."
    if result.not_learned:
        line += f" Not learned: {listing(result.not_learned, most=60)}."
    return line


def _parse(argv: Sequence[str] | None) -> tuple[list[Path], Path, ReportOptions]:
    """Returns the folders to read, the folder to write, and the other flags."""
    parser = Parser(prog="qcade report", description=__doc__)
    add = parser.add_argument
    add("folders", nargs="+", type=_path, metavar="FOLDER", help="a run folder, or one that holds runs at any depth")
    add("--out", type=_path, default="report", help="the folder to write (default: %(default)s)")
    add("--title", type=printable, default=ReportOptions.title, help="the heading of the page")
    add(
        "--score",
        choices=get_args(ScoreKind),
        default=ReportOptions.score,
        help="a run's score: its final evaluation (the default), its last training episodes, or its best evaluation, "
        "which is biased",
    )
    add("--rename", type=printable, action="append", default=[], metavar="OLD=NEW", help="a method's name; repeatable")
    budget = parser.add_mutually_exclusive_group().add_argument
    budget(
        "--at_steps", type=number(1), metavar="N", help="compare runs as they stood at their evaluation at this step"
    )
    budget("--at_minutes", type=number(0.001, whole=False), metavar="M", help="or at their last within M core-minutes")
    add("--include_unfinished", action="store_true", help="count the latest score of runs that are not finished")
    add("--window", type=int, default=ReportOptions.window, help="training episodes to average (default: %(default)s)")
    add(
        "--band",
        choices=get_args(Band),
        default=ReportOptions.band,
        help="around a curve: the range of the seeds (the default), or a 95%% interval of their mean",
    )
    add("--series", type=_names, action="extend", default=[], metavar="A,B", help="more logged series to draw, or all")
    add("--suite", help=f"score one of {', '.join(SUITES)} (default: the suite that each sweep ran)")
    add("--tuned_on", type=_games, action="extend", default=[], metavar="A,B", help="score a suite's other games apart")
    add(
        "--published",
        type=_path,
        action="append",
        default=[],
        metavar="CSV",
        help="curves to lay over ours, with the columns agent, game, frames and mean_score; repeatable",
    )
    add("--published_note", type=printable, default="", metavar="TEXT", help="their source and protocol, for the page")
    flags = vars(parser.parse_intermixed_args(argv))
    folders = flags.pop("folders")
    out = flags.pop("out")
    options = ReportOptions(**flags)
    if options.window < 1:
        raise InputError(f"--window={options.window} must be at least 1 episode.")
    if options.suite is not None and options.suite not in SUITES:
        hint = nearest(options.suite, SUITES)
        raise InputError(f"--suite={options.suite} is unknown.{hint} The suites: {', '.join(SUITES)}.")
    return folders, out, options


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _games(text: str) -> list[str]:
    """Returns the ROM name of each game in a list with commas, however it was spelled."""
    known = {game_key(game): game for game in reference_scores()}
    names = _names(text)
    for name in names or [text]:
        if game_key(name) not in known:
            message = f"{name!r} is in no suite"
            hint = nearest(name, known.values())
            if hint:
                message += "." + hint.removesuffix("?")  # The parser ends the sentence.
            raise argparse.ArgumentTypeError(message)
    return [known[game_key(name)] for name in names]


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text).expanduser()  # a shell leaves the ~ in --out=~/report


if __name__ == "__main__":
    sys.exit(main())
