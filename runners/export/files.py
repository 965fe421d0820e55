"""The files of an exported folder, and how a second export keeps what the user has edited since the first.

An HTML comment, the manifest, ends the model card. It holds a digest of each file as the export wrote it, and the
details of the run. Whatever follows it is the user's own notes.
"""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from envs.settings import InputError
from runners.storage.hub import POLICY_FILE
from runners.storage.local_paths import LocalPaths

CARD = "README.md"
POLICY = POLICY_FILE
ONNX = "policy.onnx"
CONFIG = "config.gin"
VIDEO = "replay.mp4"  # the name that the hub shows as a preview
CURVE = "curve.png"
ALL = (CARD, POLICY, ONNX, CONFIG, VIDEO, CURVE)

_TEXTS = {CARD, CONFIG}
_MANIFEST = re.compile(rb"^<!-- qcade export: (\{.*\}) -->\n?", re.MULTILINE)


class ExistingExport:
    """What a folder holds from an earlier export, which may be nothing, and which of that the user has edited."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.contents = _read_files(folder)
        self.notes = b""
        self.run: dict[str, Any] | None = None
        # Without a manifest, there is no telling whether the texts were edited.
        self._edited = self.contents.keys() & _TEXTS
        card = self.contents.get(CARD, b"")
        match = _MANIFEST.search(card)
        if not match:
            return
        try:
            manifest = json.loads(match[1])
            digests = dict(manifest["files"])
            self.run = dict(manifest["run"]) if manifest["run"] else None
        except (ValueError, KeyError, TypeError):
            return
        self.notes = card[match.end() :]
        written = self.contents | {CARD: card[: match.start()]}
        self._edited = {name for name, content in written.items() if _digest(content) != digests.get(name)}

    def holds(self, policy: bytes) -> bool:
        """Returns whether its policy file has this content."""
        return self.contents.get(POLICY) == policy

    def merged(self, draft: dict[str, bytes], run: dict[str, Any] | None) -> dict[str, bytes]:
        """Returns the content of each file to leave in the folder, given those of the new export in `draft`.

        An edited file stays as long as the policy is the same. The user's notes always stay.
        """
        manifest = json.dumps({"files": {name: _digest(content) for name, content in draft.items()}, "run": run})
        line = b"<!-- qcade export: %b -->\n" % manifest.replace("<", "\\u003c").replace(">", "\\u003e").encode()
        merged = draft | {CARD: draft[CARD] + line + self.notes}
        edited = {name: self.contents[name] for name in self._edited}
        if CARD in edited:
            edited[CARD] = _MANIFEST.sub(lambda _: line, edited[CARD])
        if CONFIG in edited:
            edited[CONFIG] = LocalPaths().config(edited[CONFIG].decode(errors="replace")).encode()
        kept = sorted(name for name in edited if edited[name] != merged.get(name))
        if kept and POLICY in self.contents and not self.holds(draft[POLICY]):
            raise InputError(
                f"--out={self.folder} holds another policy, and your edits may be in {' and '.join(kept)}. Move "
                f"{'them' if len(kept) > 1 else 'it'} away, or choose another folder. Notes at the very end of "
                f"{CARD} are always kept."
            )
        return merged | {name: edited[name] for name in kept}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _read_files(folder: Path) -> dict[str, bytes]:
    """Returns the content of each of an export's files that `folder` has."""
    contents = {}
    for name in ALL:
        path = folder / name
        if path.is_file() and not path.is_symlink():  # a link could lead to any file of the user's
            contents[name] = path.read_bytes()
            if name in _TEXTS:  # Git and editors change the ends of lines
                contents[name] = contents[name].replace(b"\r\n", b"\n")
    return contents
