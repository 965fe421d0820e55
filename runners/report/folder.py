"""Writes the report's folder. It replaces an earlier report there, and touches no other file."""

import json
import re
import shutil
import tempfile
from pathlib import Path

from envs.settings import InputError
from runners.report.analysis import Analysis
from runners.report.figures import draw_figures
from runners.report.page import render_page
from runners.report.runs import Run
from runners.report.tables import write_tables

PAGE = "index.html"
_MANIFEST = ".qcade-report.json"  # the files that the last report wrote


def check_destination(out: Path) -> None:
    """Refuses early what write_report would refuse after all the work."""
    blocker = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not blocker.is_dir():
        raise InputError(f"--out={out} cannot be a folder, since {blocker} is a file.")
    _refuse_to_overwrite(out, {PAGE}, _earlier_files(out))


def write_report(analysis: Analysis, out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
        # The earlier report stays whole until the new one is.
        draft = tempfile.TemporaryDirectory(prefix=".draft-", dir=out)
    except OSError as error:
        raise InputError(f"--out={out} cannot be written: {error.strerror}.") from None
    with draft as name:
        folder = Path(name)
        videos = _copy_videos(analysis, folder)
        tables = write_tables(analysis, videos, folder)
        page = render_page(analysis, draw_figures(analysis, folder), tables, videos)
        (folder / PAGE).write_text(page, encoding="utf-8")
        _publish(folder, out)


def _copy_videos(analysis: Analysis, folder: Path) -> dict[Run, str]:
    links = {}
    for number, run in enumerate(analysis.runs, 1):
        if run.video:
            link = f"videos/{number}-{re.sub(r'[^A-Za-z0-9_]+', '-', run.name)[-80:].strip('-')}.mp4"
            (folder / "videos").mkdir(exist_ok=True)
            try:
                shutil.copyfile(run.video, folder / link)
            except OSError as error:
                (folder / link).unlink(missing_ok=True)
                analysis.notices.append(f"The video of {run.name} could not be copied: {error.strerror}.")
            else:
                links[run] = link
    return links


def _publish(draft: Path, out: Path) -> None:
    new, earlier = _files(draft), _earlier_files(out)
    _refuse_to_overwrite(out, new, earlier)
    # Listed before they move, so that a report cut short here can still be replaced.
    (out / _MANIFEST).write_text(json.dumps(sorted(new | earlier)), encoding="utf-8")
    for name in new:
        (out / name).parent.mkdir(exist_ok=True)
        (draft / name).replace(out / name)
    for name in earlier - new:
        (out / name).unlink()
    (out / _MANIFEST).write_text(json.dumps(sorted(new)), encoding="utf-8")


def _refuse_to_overwrite(out: Path, new: set[str], earlier: set[str]) -> None:
    if foreign := sorted(name for name in new - earlier if (out / name).exists()):
        raise InputError(f"{out / foreign[0]} is not from an earlier report. Move it, or choose another --out.")


def _earlier_files(out: Path) -> set[str]:
    try:
        return _files(out).intersection(json.loads((out / _MANIFEST).read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        return set()


def _files(folder: Path) -> set[str]:
    paths = (*folder.glob("*"), *folder.glob("videos/*"))
    return {path.relative_to(folder).as_posix() for path in paths if path.is_file()}
