import os
import platform
import shutil
import subprocess
import sys
import tomllib

from packaging.requirements import Requirement


def test_an_installed_wheel_works_from_another_folder(root, tmp_path):
    source, site, work = tmp_path / "source", tmp_path / "site", tmp_path / "work"
    shutil.copytree(root, source, ignore=shutil.ignore_patterns(".*", "runs", "sweeps", "build", "*.egg-info", "*.so"))
    (source / "setup.cfg").write_text("[build_ext]\nparallel = 4\n")  # as a user's own configuration may say
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", f"--target={site}", source], check=True)
    packages = {path.name for path in site.iterdir() if path.suffix != ".dist-info"}
    assert packages == {"agents", "envs", "runners", "qcade", "bin"}  # above all, no gin/
    assert list(site.glob("runners/report/templates/*")) and list(site.glob("runners/report/*.csv"))
    for folder in (site, source):  # the README trains from the checkout
        built = {path.name.partition(".")[0] for path in folder.glob("agents/backend/native/_*.so")}
        assert built == {"_bridge", "_portable", *(("_avx2", "_avx512") if platform.machine() == "x86_64" else ())}
    for name, wider_registers in (("portable", "%ymm"), ("avx2", "%zmm")):  # which would crash an older CPU
        for library in site.glob(f"agents/backend/native/_{name}.*so"):
            assert subprocess.check_output(["objdump", "-d", library], text=True).count(wider_registers) == 0

    work.mkdir()
    flags = ["--gin_file=gin/pong_ddqn.gin", "--eval", "--checkpoint=examples/pong_ddqn.keras", "--episodes=1"]
    command = [site / "bin/qcade", *flags, "--gin_param=Atari.max_episode_frames=40"]
    result = subprocess.run(
        command, cwd=work, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert str(site) in result.stdout and "Human-normalised" in result.stdout and list(work.glob("videos/*.mp4"))


def test_a_backend_that_fails_to_load_gets_one_message(spawn, root, tmp_path):
    (tmp_path / "site/keras").mkdir(parents=True)
    (tmp_path / "site/keras/__init__.py").write_text("raise AttributeError('no _tf_api_names\\nand more')")
    run = spawn("--gin_file=pong_ddqn", env={"PYTHONPATH": os.pathsep.join([str(root), str(tmp_path / "site")])})
    (message,) = run.communicate()[1].splitlines()
    assert run.returncode == 1 and "fails to load (AttributeError: no _tf_api_names)" in message


def test_no_extra_asks_for_stable_retro_on_windows(root):
    extras = tomllib.loads((root / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    (requirement,) = (Requirement(text) for texts in extras.values() for text in texts if "stable-retro" in text)
    assert [requirement.marker.evaluate({"sys_platform": name}) for name in ("win32", "linux")] == [False, True]
