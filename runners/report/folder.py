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
from runners.report.runs import LoggedRun
from runners.report.tables import build_tables, write_csv

PAGE = "index.html"
_MANIFEST = ".qcade-report.json"  # the files that the last report wrote


def check_destination(out: Path) -> None:
    """Refuses a folder that cannot take the report, before the slow work of reading and drawing."""
    nearest_existing = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not nearest_existing.is_dir():
        raise InputError(f"--out={out} cannot be a folder, since {nearest_existing} is a file.")
    _refuse_to_overwrite(out, {PAGE}, _earlier_files(out))


def write_report(analysis: Analysis, out: Path) -> None:
    """Writes the page, the tables, the figures and the videos."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        # The earlier report stays whole until the new one is.
        draft = tempfile.TemporaryDirectory(prefix=".draft-", dir=out)
    except OSError as error:
        raise InputError(f"--out={out} cannot be written: {error.strerror}.") from None
    with draft as name:
        folder = Path(name)
        videos = _copy_videos(analysis, folder)
        tables = build_tables(analysis, videos)
        for file_name, table in tables.items():
            write_csv(table, folder / file_name)
        page = render_page(analysis, draw_figures(analysis, folder), tables)
        (folder / PAGE).write_text(page, encoding="utf-8")
        _publish(folder, out)


def _copy_videos(analysis: Analysis, folder: Path) -> dict[LoggedRun, str]:
    """Copies each run's newest video into `folder`, and returns the links to the copies."""
    links = {}
    for number, run in enumerate(analysis.runs, 1):
        if run.video:
            safe_name = re.sub(r"[^A-Za-z0-9_]+", "-", run.name)[-80:].strip("-")
            link = f"videos/{number}-{safe_name}.mp4"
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
    """Moves the draft's files into `out`, and deletes the rest of an earlier report."""
    new = _files(draft)
    earlier = _earlier_files(out)
    _refuse_to_overwrite(out, new, earlier)
    # The files are listed before they move, so that a report cut short here can still be replaced.
    (out / _MANIFEST).write_text(json.dumps(sorted(new | earlier)), encoding="utf-8")
    for name in new:
        (out / name).parent.mkdir(exist_ok=True)
        (draft / name).replace(out / name)
    for name in earlier - new:
        (out / name).unlink()
    (out / _MANIFEST).write_text(json.dumps(sorted(new)), encoding="utf-8")


def _refuse_to_overwrite(out: Path, new: set[str], earlier: set[str]) -> None:
    for name in sorted(new - earlier):
        if (out / name).exists():
            raise InputError(f"{out / name} is not from an earlier report. Move it, or choose another --out.")


def _earlier_files(out: Path) -> set[str]:
    try:
        return _files(out).intersection(json.loads((out / _MANIFEST).read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        return set()


def _files(folder: Path) -> set[str]:
    paths = (*folder.glob("*"), *folder.glob("videos/*"))
    return {path.relative_to(folder).as_posix() for path in paths if path.is_file()}
