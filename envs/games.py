"""Atari game names, in every spelling that people use."""

import functools
import re
from typing import Any, NamedTuple

from ale_py import ALEInterface, roms

_ID = re.compile(r"(?:ale/)?(.+?)(-?ram)?(noframeskip|deterministic)?-v(0|4|5)", re.IGNORECASE)
_EMULATOR_MODULE = re.compile(r"^\s*(ale[_-]py|shimmy|gymnasium|gym)[\w.]*:", re.IGNORECASE)  # as in ale_py:Pong-v4


class GameName(NamedTuple):
    """What the name of an Atari game means."""

    rom: str
    protocol: dict[str, Any]  # the fields of Atari that an id implies
    caveat: str = ""  # how Qcade differs from what the id means in Gymnasium


def _normalised(name: str) -> str:
    """Returns the name in lower case, without spaces or punctuation."""
    return re.sub(r"[\s_.'*-]", "", name.lower().replace("'s ", " "))


@functools.cache
def _roms_by_name() -> dict[str, str]:
    return {_normalised(rom): rom for rom in roms.get_all_rom_ids()} | {"montezumasrevenge": "montezuma_revenge"}


@functools.cache
def is_supported(rom: str) -> bool:
    """Returns whether the emulator can play the ROM. A few are listed, but end the process when they are loaded."""
    return ALEInterface.isSupportedROM(str(roms.get_rom_path(rom))) is not None


def all_games() -> list[str]:
    return sorted(rom for rom in roms.get_all_rom_ids() if is_supported(rom))


def parse_game(name: str) -> GameName | None:
    """Returns the ROM and the settings that `name` means, or None if it is no Atari game."""
    name = _EMULATOR_MODULE.sub("", name)
    rom = _roms_by_name().get(_normalised(name).removeprefix("ale/"))
    if rom:
        return GameName(rom, {})
    match = _ID.fullmatch(name.strip())
    if not match:
        return None
    stem, ram, variant, version = match.groups(default="")
    variant = variant.lower()
    rom = _roms_by_name().get(_normalised(stem + ram))
    if rom:  # a title may itself end in "ram"
        ram = ""
    else:
        rom = _roms_by_name().get(_normalised(stem))
    if not rom:
        return None
    protocol: dict[str, Any] = {"sticky_probability": 0.0 if version == "4" else 0.25, "frame_skip": 4}
    if ram:
        protocol["observation"] = "ram"
    if variant == "deterministic" and rom == "space_invaders":
        protocol["frame_skip"] = 3  # at 4, the lasers blink out of sight
    random_skip = not variant and version != "5"
    return GameName(rom, protocol, "that id skips 2 to 4 frames at random; Qcade always skips 4" if random_skip else "")
