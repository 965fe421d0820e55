"""Atari game names, in every spelling that people use."""

import functools
import re
from typing import Any, NamedTuple

from ale_py import ALEInterface, roms

_ID = re.compile(r"(?:ale/)?(.+?)(-?ram)?(noframeskip|deterministic)?-v(0|4|5)", re.IGNORECASE)
_EMULATOR_MODULE = re.compile(r"^\s*(ale[_-]py|shimmy|gymnasium|gym)[\w.]*:", re.IGNORECASE)  # as in ale_py:Pong-v4


class GameName(NamedTuple):
    rom: str
    protocol: dict[str, Any]  # the fields of Atari that an id implies
    caveat: str = ""


def _squeeze(name: str) -> str:
    return re.sub(r"[\s_.'*-]", "", name.lower().replace("'s ", " "))


@functools.cache
def _roms() -> dict[str, str]:
    return {_squeeze(rom): rom for rom in roms.get_all_rom_ids()} | {"montezumasrevenge": "montezuma_revenge"}


@functools.cache
def is_supported(rom: str) -> bool:
    """A few ROMs are listed, but end the process when they are loaded."""
    return ALEInterface.isSupportedROM(str(roms.get_rom_path(rom))) is not None


def all_games() -> list[str]:
    return sorted(rom for rom in roms.get_all_rom_ids() if is_supported(rom))


def parse_game(name: str) -> GameName | None:
    """The ROM and protocol that `name` means, or None if it is no Atari game."""
    name = _EMULATOR_MODULE.sub("", name)
    if rom := _roms().get(_squeeze(name).removeprefix("ale/")):
        return GameName(rom, {})
    match = _ID.fullmatch(name.strip())
    if not match:
        return None
    stem, ram, variant, version = match[1], match[2] or "", (match[3] or "").lower(), match[4]
    if rom := _roms().get(_squeeze(stem + ram)):  # a title may itself end in "ram"
        ram = ""
    elif not (rom := _roms().get(_squeeze(stem))):
        return None
    protocol: dict[str, Any] = {"sticky_probability": 0.0 if version == "4" else 0.25, "frame_skip": 4}
    if ram:
        protocol["observation"] = "ram"
    if variant == "deterministic" and rom == "space_invaders":
        protocol["frame_skip"] = 3  # at 4, the lasers blink out of sight
    random_skip = not variant and version != "5"
    return GameName(rom, protocol, "that id skips 2 to 4 frames at random; Qcade always skips 4" if random_skip else "")
