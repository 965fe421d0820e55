"""policies/: a bounded series of policies along a run."""

from pathlib import Path

_SERIES_LENGTH = 16  # a multiple of 8, so that it holds 1/8, 1/4 and 1/2 of a run


def series(folder: Path) -> dict[int, Path]:
    found = {int(path.stem): path for path in (folder / "policies").glob("*.keras") if path.stem.isdigit()}
    return dict(sorted(found.items()))


def series_mark(step: int, budget_steps: int) -> int:
    return min(step, budget_steps) * _SERIES_LENGTH // budget_steps


def thin_series(folder: Path, step: int, budget_steps: int) -> None:
    """Keeps the first policy at or past each mark, and none past `step`. An extended run has new, wider marks."""
    marks = set()
    for saved_step, path in series(folder).items():
        mark = series_mark(saved_step, budget_steps)
        if saved_step > step or (mark in marks and saved_step != step):
            path.unlink()
        marks.add(mark)


def discard_series_after(folder: Path, step: int) -> None:
    for saved_step, path in series(folder).items():
        if saved_step > step:
            path.unlink()
