import os
import subprocess
import sys
from pathlib import Path

from redraft_core.sandbox.scratch import Scratch

HOLDER = "from redraft_core.sandbox.scratch import Scratch\nwith Scratch() as p: print(p); input()"


def test_a_killed_commands_folder_is_swept_and_a_running_ones_is_not(tmp_path, monkeypatch):
    def holder():
        argv, pipe = [sys.executable, "-u", "-c", HOLDER], subprocess.PIPE
        return subprocess.Popen(argv, stdin=pipe, stdout=pipe, env=os.environ | {"TMPDIR": "."})

    with holder() as killed, holder() as running:
        left, used = (Path(each.stdout.readline().decode().strip()) for each in (killed, running))
        (left / "rows").touch()
        (mine := tmp_path / "mine").mkdir()
        (link := left.with_name(f"{left.name}-link")).symlink_to(mine)
        for folder in (used, mine):
            os.utime(folder, (0, 0))
        killed.kill()
        killed.wait()
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
        with Scratch():
            assert (left.exists(), used.exists(), link.exists()) == (False, True, True)
        running.communicate(b"\n")
    assert set(tmp_path.iterdir()) == {mine, link}


def test_a_folder_goes_however_it_was_locked_or_nested(tmp_path):
    (kept := tmp_path / "kept").touch(0o400)
    with Scratch() as folder:
        script = f"ln -s {kept} link; mkdir -p $(printf 'a/%.0s' {{1..1100}}); chmod 0 a ."
        subprocess.run(["bash", "-c", script], cwd=folder, check=True)
    assert (folder.exists(), kept.stat().st_mode & 0o777) == (False, 0o400)
