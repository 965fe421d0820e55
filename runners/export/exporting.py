"""Makes every file apart, so that --out changes only once they have all passed."""

import argparse
import dataclasses
import os
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path, PureWindowsPath
from typing import Any

from envs.errors import Failure
from envs.literals import literal
from envs.settings import InputError
from runners.evaluate import summary
from runners.evaluation.policy_evaluator import PolicyEvaluator
from runners.export import files
from runners.export.curve import draw_curve
from runners.export.earlier import Earlier
from runners.export.model_card import MARK, Facts, model_card
from runners.export.onnx_copy import real_observations, write_onnx
from runners.storage import hub
from runners.storage.atomic import write_bytes
from runners.storage.folder import RunFolder
from runners.storage.local_paths import LocalPaths
from runners.storage.policies import CARD, Card, SavedPolicy, find_policy, import_parts, is_run, load_policy
from runners.system.paths import fixed, shown

_PROTOCOL_ONLY = "# The game and its protocol. A policy file does not hold the settings that trained it.\n"


def export_command(arguments: argparse.Namespace, threads: int) -> int:
    out = fixed(arguments.out)
    _check_free(out)
    if arguments.push is not None:
        hub.check_push(arguments.push, arguments.private)
    earlier = Earlier(out)
    with tempfile.TemporaryDirectory() as temporary:
        draft, run = _make(Path(temporary), earlier, arguments, threads)
    contents = earlier.merged(draft, run)
    # The card marks a new folder as an export, and says of an old one that the export is complete.
    for name in sorted(contents, key=lambda name: (name == files.CARD) == bool(earlier.contents)):
        write_bytes(out / name, contents[name])
    for stale in {*files.ALL} - {*contents}:
        (out / stale).unlink(missing_ok=True)
    names = [name for name in files.ALL if name in contents]
    print(f"Wrote:  {shown(out)}: {', '.join(names)}", flush=True)
    if kept := [name for name in names if not contents[name].startswith(draft.get(name, b"\0"))]:
        print(f"Note: {' and '.join(kept)} may hold your edits, and so stayed as before.", file=sys.stderr)
    if arguments.push:
        try:
            print(f"Pushed: {hub.upload(out, names, files.ALL, arguments.push, arguments.private)}")
        except hub.HubError as error:
            raise Failure(f"{error}\n{out} is complete. Mend the cause, then run the same command.") from None
    return 0


def _check_free(out: Path) -> None:
    """A README.md or a config.gin of the user's own must never be replaced."""
    existing = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"--out={out}: {existing} is not a folder that can be written.")
    card = out / files.CARD
    is_export = card.is_file() and MARK.encode() in card.read_bytes() and not is_run(out)
    if not is_export and (taken := [name for name in files.ALL if (out / name).exists()]):
        raise InputError(f"--out={out} holds {', '.join(taken)}, and is no earlier export. Choose another folder.")


def _make(
    draft: Path, earlier: Earlier, arguments: argparse.Namespace, threads: int
) -> tuple[dict[str, bytes], dict[str, Any] | None]:
    """The files, and what the card says of the run."""
    policy, local = _snapshot(arguments, draft / files.POLICY), LocalPaths()
    evaluator, card = PolicyEvaluator(policy, (), threads), policy.card
    print(
        f"Policy: {shown(policy.path)} ({card.agent}, step {card.step:,})\nGame:   {evaluator.game.describe()}",
        flush=True,
    )
    shared = dataclasses.replace(policy, card=dataclasses.replace(card, bindings=local.bindings(card.bindings)))
    if shared.card != card:
        _replace_card(draft / files.POLICY, shared.card)
    check = None
    if not arguments.no_onnx:
        check = write_onnx(shared, real_observations(evaluator), draft / files.ONNX)
        print(f"ONNX:   {check}", flush=True)
    video = None if arguments.no_video else draft / files.VIDEO
    scores = evaluator.score(arguments.episodes, video, arguments.video_minutes)
    print(f"Score:  {summary(scores)}", flush=True)
    config, run = _history(policy, draft, earlier)
    (draft / files.CONFIG).write_bytes(local.config(config or _protocol_text(evaluator)).encode())
    if run and isinstance(run.get("name"), str):
        run["name"] = local.run_name(run["name"])
    has_curve = (draft / files.CURVE).exists()
    facts = Facts(evaluator, shared, scores, run, check, evaluator.filmed, has_curve, arguments.push, local)
    (draft / files.CARD).write_bytes(model_card(facts).encode())
    return {name: (draft / name).read_bytes() for name in files.ALL if (draft / name).exists()}, run


def _replace_card(path: Path, card: Card) -> None:
    with zipfile.ZipFile(path) as archive:
        members = [(member, archive.read(member)) for member in archive.infolist()]
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members:
            archive.writestr(member, card.text() if member.filename == CARD else content)


def _history(policy: SavedPolicy, draft: Path, earlier: Earlier) -> tuple[str | None, dict[str, Any] | None]:
    """The config and the run behind `policy`, from its run's folder or from an export of it. Adds the curve."""
    for path in policy.path.parents[:2]:
        is_its_own = is_run(path) and policy.path in (*path.glob("*.keras"), *path.glob("policies/*.keras"))
        if is_its_own and (folder := RunFolder(path)).config.is_file() and (record := folder.read_record()):
            draw_curve(path, policy.card.step, draft / files.CURVE)
            run: dict[str, Any] = {"name": record.name, "backend": record.backend, "packages": record.packages}
            run["modules"] = [PureWindowsPath(name).name for name in record.modules]
            return folder.config.read_text(encoding="utf-8", errors="replace"), run
    for export in (earlier, Earlier(policy.path.parent)):
        is_same = export.holds(policy.path.read_bytes()) or export.holds((draft / files.POLICY).read_bytes())
        config = export.contents.get(files.CONFIG, b"").decode(errors="replace")
        if is_same and config and not config.startswith(_PROTOCOL_ONLY):
            if files.CURVE in export.contents:
                (draft / files.CURVE).write_bytes(export.contents[files.CURVE])
            return config, export.run or {}
    return None, None


def _snapshot(arguments: argparse.Namespace, copy: Path) -> SavedPolicy:
    """The policy, and a copy of the very file that it came from, although a live run may be replacing that."""
    source = arguments.source
    if arguments.checkpoint and not is_run(source):
        raise InputError(f"--checkpoint={arguments.checkpoint} needs a run folder, and {source} is none.")
    import_parts(source, arguments.allow_imports)
    if arguments.checkpoint:
        source = Path(source, f"{arguments.checkpoint}.keras")
    path = find_policy(source, "qcade export")
    while True:
        written_at = path.stat().st_mtime_ns
        policy = load_policy(path, "qcade export", arguments.allow_imports)
        shutil.copyfile(path, copy)
        if path.stat().st_mtime_ns == written_at:
            return policy


def _protocol_text(evaluator: PolicyEvaluator) -> str:
    """From checked settings, never from the file's own text: a line of gin can import."""
    carried = evaluator.player.card.bindings
    lines = [f"{name} = {literal(value)}\n" for name, value in evaluator.config.bindings().items() if name in carried]
    return _PROTOCOL_ONLY + "".join(lines)
