"""What is in an exported folder already, and which of it the user has changed since.

A comment ends the card. It holds a digest of each file as the export wrote it, and the facts of the run.
"""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from envs.settings import InputError
from runners.export import files
from runners.storage.local_paths import LocalPaths

_SEAL = re.compile(rb"^<!-- qcade export: (\{.*\}) -->\n?", re.MULTILINE)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _read(folder: Path) -> dict[str, bytes]:
    """A link could lead to any file of the user's, so none is followed."""
    paths = (path for name in files.ALL if (path := folder / name).is_file() and not path.is_symlink())
    contents = {path.name: path.read_bytes() for path in paths}
    # Git and editors change the ends of lines.
    return {name: text.replace(b"\r\n", b"\n") if name in files.TEXTS else text for name, text in contents.items()}


class Earlier:
    def __init__(self, folder: Path) -> None:
        self.folder, self.contents, self.notes = folder, _read(folder), b""
        self.run: dict[str, Any] | None = None
        # An older export has no seal, so there is no telling whether its texts were edited.
        self._edited = self.contents.keys() & files.TEXTS
        if seal := _SEAL.search(card := self.contents.get(files.CARD, b"")):
            try:
                facts = json.loads(seal[1])
                self.run, digests = facts["run"] and dict(facts["run"]), dict(facts["files"])
            except (ValueError, KeyError, TypeError):
                return
            self.notes, written = card[seal.end() :], self.contents | {files.CARD: card[: seal.start()]}
            self._edited = {name for name, content in written.items() if _digest(content) != digests.get(name)}

    def holds(self, policy: bytes) -> bool:
        return self.contents.get(files.POLICY) == policy

    def merged(self, draft: dict[str, bytes], run: dict[str, Any] | None) -> dict[str, bytes]:
        """The files to leave in the folder. An edited one stays while the policy does, and notes always stay."""
        seal = json.dumps({"files": {name: _digest(content) for name, content in draft.items()}, "run": run})
        line = b"<!-- qcade export: %b -->\n" % seal.replace("<", "\\u003c").replace(">", "\\u003e").encode()
        merged = draft | {files.CARD: draft[files.CARD] + line + self.notes}
        theirs = {name: self.contents[name] for name in self._edited}
        if files.CARD in theirs:
            theirs[files.CARD] = _SEAL.sub(lambda _: line, theirs[files.CARD])
        if files.CONFIG in theirs:
            theirs[files.CONFIG] = LocalPaths().config(theirs[files.CONFIG].decode(errors="replace")).encode()
        kept = sorted(name for name in theirs if theirs[name] != merged.get(name))
        if kept and files.POLICY in self.contents and not self.holds(draft[files.POLICY]):
            raise InputError(
                f"--out={self.folder} holds another policy, and your edits may be in {' and '.join(kept)}. Move "
                f"{'them' if kept[1:] else 'it'} away, or choose another folder. Notes at the very end of "
                f"{files.CARD} are always kept."
            )
        return merged | {name: theirs[name] for name in kept}
