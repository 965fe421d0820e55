"""Zip archives that may come from a stranger: their sizes are checked before anything in them is read."""

import contextlib
import zipfile
from collections.abc import Iterator
from pathlib import Path

from envs.settings import InputError

LARGEST_BYTES = 10**9
_LARGEST_JSON_BYTES = 5 * 10**7  # parsed, it takes many times its size
_MOST_MEMBERS = 1000
_BOUNDED = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # zipfile unpacks the others whole, whatever size they claim


def check_size(size_bytes: int, what: str, limit_bytes: int | None = None) -> None:
    limit_bytes = limit_bytes or LARGEST_BYTES
    if size_bytes > limit_bytes:
        raise InputError(f"{what} takes {size_bytes / 1e6:,.0f} MB, and the limit is {limit_bytes / 1e6:,.0f} MB.")


@contextlib.contextmanager
def open_archive(path: Path, binding: str) -> Iterator[zipfile.ZipFile]:
    check_size(path.stat().st_size, f"{binding}: {path}")
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if len(members) > _MOST_MEMBERS or any(member.compress_type not in _BOUNDED for member in members):
            raise zipfile.BadZipFile(f"expected up to {_MOST_MEMBERS:,} members, each stored or deflated")
        check_size(sum(member.file_size for member in members), f"{binding}: unpacked, {path}")
        json_bytes = sum(member.file_size for member in members if member.filename.endswith(".json"))
        check_size(json_bytes, f"{binding}: the JSON in {path}", _LARGEST_JSON_BYTES)
        yield archive
