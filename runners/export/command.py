"""Makes every file apart, so that --out changes only once they have all passed."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from envs.settings import InputError
from runners.evaluation.command import run_imports, summary
from runners.evaluation.saved import Trial
from runners.export import files
from runners.export.curve import draw_curve
from runners.export.model_card import MARK, Facts, model_card
from runners.export.onnx_copy import OnnxFailed, real_observations, write_onnx
from runners.storage import hub
from runners.storage.atomic import WriteFailed, write_bytes
from runners.storage.folder import RunFolder
from runners.storage.policies import Policy, find_policy, is_run, load_policy


def export_command(arguments: argparse.Namespace, threads: int) -> int:
    out = Path(arguments.out).expanduser()
    _check_free(out)
    if arguments.push is not None:
        hub.check_push(arguments.push)
    with tempfile.TemporaryDirectory() as temporary:
        draft = Path(temporary)
        try:
            _make(draft, arguments, threads)
            names = [name for name in files.ALL if (draft / name).exists()]
            for name in names:
                write_bytes(out / name, (draft / name).read_bytes())
        except (OnnxFailed, WriteFailed) as error:
            print(f"Error: {error}", file=sys.stderr)
            return 1
    for stale in {*files.ALL} - {*names}:
        (out / stale).unlink(missing_ok=True)
    print(f"Wrote:  {out}: {', '.join(names)}", flush=True)
    if arguments.push:
        try:
            print(f"Pushed: {hub.upload(out, names, files.ALL, arguments.push, arguments.private)}")
        except hub.HubError as error:
            print(f"Error: {error}\n{out} is complete. Mend the cause, then run the same command.", file=sys.stderr)
            return 1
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


def _make(draft: Path, arguments: argparse.Namespace, threads: int) -> None:
    policy = _snapshot(arguments, draft / files.POLICY)
    run = next((folder for folder in policy.path.parents[:2] if is_run(folder)), None)
    record = RunFolder(run).read_record() if run else None
    if run and policy.path not in (*run.glob("*.keras"), *run.glob("policies/*.keras")):
        run = record = None  # it only lies below a run
    trial, card = Trial(policy, (), threads), policy.card
    print(f"Policy: {policy.path} ({card.agent}, step {card.step:,})\nGame:   {trial.game.describe()}", flush=True)
    check = None
    if not arguments.no_onnx:
        check = write_onnx(policy, real_observations(trial), draft / files.ONNX)
        print(f"ONNX:   {check}", flush=True)
    video = None if arguments.no_video else draft / files.VIDEO
    scores = trial.score(arguments.episodes, video, arguments.video_minutes)
    print(f"Score:  {summary(scores)}", flush=True)
    has_config = bool(run and RunFolder(run).config.exists())
    if run and has_config:
        shutil.copyfile(RunFolder(run).config, draft / files.CONFIG)
    else:
        (draft / files.CONFIG).write_text(_protocol_text(trial), encoding="utf-8")
    has_curve = bool(run and draw_curve(run, card.step, draft / files.CURVE))
    facts = Facts(trial, policy, scores, record if has_config else None, check, trial.filmed, has_curve, arguments.push)
    (draft / files.CARD).write_text(model_card(facts), encoding="utf-8")


def _snapshot(arguments: argparse.Namespace, copy: Path) -> Policy:
    """The policy, and a copy of the very file that it came from, although a live run may be replacing that."""
    source, is_own = arguments.source, is_run(arguments.source)
    if arguments.checkpoint and not is_own:
        raise InputError(f"--checkpoint={arguments.checkpoint} needs a run folder, and {source} is none.")
    if is_own:
        run_imports(Path(source).expanduser())
        source = Path(source, f"{arguments.checkpoint or 'latest'}.keras")
    path = find_policy(source, "qcade export")
    while True:
        written_at = path.stat().st_mtime_ns
        policy = load_policy(path, "qcade export", is_own or arguments.allow_imports)
        shutil.copyfile(path, copy)
        if path.stat().st_mtime_ns == written_at:
            return policy


def _protocol_text(trial: Trial) -> str:
    """From checked settings, never from the file's own text: a line of gin can import."""
    carried = trial.player.card.bindings
    lines = [f"{name} = {value!r}\n" for name, value in trial.config.bindings().items() if name in carried]
    return "# The game and its protocol. A policy file does not hold the settings that trained it.\n" + "".join(lines)
