"""Writes an export. Every file is first made in a temporary folder, so --out changes only once all have succeeded."""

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
from runners.evaluation.play import summary
from runners.evaluation.policy_evaluator import PolicyEvaluator
from runners.export import files
from runners.export.curve import draw_curve
from runners.export.model_card import QCADE_MARKER, CardInputs, model_card
from runners.export.onnx_copy import sample_observations, write_onnx
from runners.storage import hub
from runners.storage.atomic import write_bytes
from runners.storage.folder import RunFolder
from runners.storage.local_paths import LocalPaths
from runners.storage.policies import CARD, Card, SavedPolicy, find_policy, import_parts, is_run, load_policy
from runners.system.paths import fixed, shown

_PROTOCOL_ONLY = "# The game and its protocol. A policy file does not hold the settings that trained it.\n"


def export_command(arguments: argparse.Namespace, threads: int) -> int:
    """Writes the folder, uploads it if --push asks for that, and returns the exit status."""
    out = fixed(arguments.out)
    _check_out_folder(out)
    if arguments.push is not None:
        hub.check_push(arguments.push, arguments.private)
    earlier = files.ExistingExport(out)
    with tempfile.TemporaryDirectory() as temporary:
        draft, run = _make_files(Path(temporary), earlier, arguments, threads)
    contents = earlier.merged(draft, run)
    others = [name for name in contents if name != files.CARD]
    # The card comes first in a new folder, to mark it as an export, and last in an old one, to show it complete.
    order = [*others, files.CARD] if earlier.contents else [files.CARD, *others]
    for name in order:
        write_bytes(out / name, contents[name])
    for stale in {*files.ALL} - {*contents}:
        (out / stale).unlink(missing_ok=True)
    names = [name for name in files.ALL if name in contents]
    print(f"Wrote:  {shown(out)}: {', '.join(names)}", flush=True)
    kept = [name for name in names if name not in draft or not contents[name].startswith(draft[name])]
    if kept:
        print(f"Note: {' and '.join(kept)} may hold your edits, and so stayed as before.", file=sys.stderr)
    if arguments.push:
        try:
            print(f"Pushed: {hub.upload(out, names, files.ALL, arguments.push, arguments.private)}")
        except hub.HubError as error:
            raise Failure(f"{error}\n{out} is complete. Mend the cause, then run the same command.") from None
    return 0


def _check_out_folder(out: Path) -> None:
    """Refuses a folder that cannot be written, or in which the export would replace the user's own files."""
    existing = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"--out={out}: {existing} is not a folder that can be written.")
    card = out / files.CARD
    is_export = card.is_file() and QCADE_MARKER.encode() in card.read_bytes() and not is_run(out)
    taken = [name for name in files.ALL if (out / name).exists()]
    if taken and not is_export:
        raise InputError(f"--out={out} holds {', '.join(taken)}, and is no earlier export. Choose another folder.")


def _make_files(
    draft: Path, earlier: files.ExistingExport, arguments: argparse.Namespace, threads: int
) -> tuple[dict[str, bytes], dict[str, Any] | None]:
    """Makes every file in the folder `draft`. Returns their contents, and the run's details for the model card."""
    policy = _load_and_copy(arguments, draft / files.POLICY)
    local = LocalPaths()
    evaluator = PolicyEvaluator(policy, (), threads)
    card = policy.card
    print(
        f"Policy: {shown(policy.path)} ({card.agent}, step {card.step:,})\nGame:   {evaluator.game.describe()}",
        flush=True,
    )
    shared = dataclasses.replace(policy, card=dataclasses.replace(card, bindings=local.bindings(card.bindings)))
    if shared.card != card:
        _replace_card(draft / files.POLICY, shared.card)
    check = None
    if not arguments.no_onnx:
        check = write_onnx(shared, sample_observations(evaluator), draft / files.ONNX)
        print(f"ONNX:   {check}", flush=True)
    video = None if arguments.no_video else draft / files.VIDEO
    scores = evaluator.score(arguments.episodes, video, arguments.video_minutes)
    print(f"Score:  {summary(scores)}", flush=True)
    config, run = _training_history(policy, draft, earlier)
    (draft / files.CONFIG).write_bytes(local.config(config or _protocol_text(evaluator)).encode())
    if run and isinstance(run.get("name"), str):
        run["name"] = local.run_name(run["name"])
    has_curve = (draft / files.CURVE).exists()
    inputs = CardInputs(evaluator, shared, scores, run, check, evaluator.wrote_video, has_curve, arguments.push, local)
    (draft / files.CARD).write_bytes(model_card(inputs).encode())
    return {name: (draft / name).read_bytes() for name in files.ALL if (draft / name).exists()}, run


def _replace_card(path: Path, card: Card) -> None:
    """Rewrites the policy file at `path` with another card."""
    with zipfile.ZipFile(path) as archive:
        members = [(member, archive.read(member)) for member in archive.infolist()]
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members:
            archive.writestr(member, card.text() if member.filename == CARD else content)


def _training_history(
    policy: SavedPolicy, draft: Path, earlier: files.ExistingExport
) -> tuple[str | None, dict[str, Any] | None]:
    """Returns the config text and the details of the run that trained `policy`, and puts its curve in `draft`.

    They come from the run's folder, or from an earlier export of the same policy. Both are None if there is neither.
    """
    for path in policy.path.parents[:2]:
        is_its_own = is_run(path) and policy.path in (*path.glob("*.keras"), *path.glob("policies/*.keras"))
        folder = RunFolder(path)
        record = folder.read_record() if is_its_own and folder.config.is_file() else None
        if record:
            draw_curve(path, policy.card.step, draft / files.CURVE)
            run: dict[str, Any] = {"name": record.name, "backend": record.backend, "packages": record.packages}
            run["modules"] = [PureWindowsPath(name).name for name in record.modules]
            return folder.config.read_text(encoding="utf-8", errors="replace"), run
    for export in (earlier, files.ExistingExport(policy.path.parent)):
        is_same = export.holds(policy.path.read_bytes()) or export.holds((draft / files.POLICY).read_bytes())
        config = export.contents.get(files.CONFIG, b"").decode(errors="replace")
        if is_same and config and not config.startswith(_PROTOCOL_ONLY):
            if files.CURVE in export.contents:
                (draft / files.CURVE).write_bytes(export.contents[files.CURVE])
            return config, export.run or {}
    return None, None


def _load_and_copy(arguments: argparse.Namespace, copy: Path) -> SavedPolicy:
    """Loads the policy and copies its file to `copy`, trying again if a live run replaces the file in between."""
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
    """Returns a gin config of the policy's env settings.

    It is written from checked settings, never from the file's own text, since a line of gin can import a module.
    """
    carried = evaluator.player.card.bindings
    lines = [f"{name} = {literal(value)}\n" for name, value in evaluator.config.bindings().items() if name in carried]
    return _PROTOCOL_ONLY + "".join(lines)
