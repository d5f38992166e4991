"""How the command ends when it is stopped, or when the system refuses it something."""

import os
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.corpora import make_rows, write_jsonl
from tests.support import TINY_CHECKPOINT, run_packer


@pytest.fixture
def arguments(tmp_path):
    manifest = write_jsonl(tmp_path / "m.jsonl", make_rows(tmp_path, 4))
    return ["build", manifest, "--codec", TINY_CHECKPOINT, "--out", tmp_path / "r", "--cache", tmp_path / "c"]


def stopped(arguments, temporary, number, ready):
    """The exit status and the output of a command whose whole group gets a signal, as from a terminal."""
    temporary.mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "packer", *arguments],
        env=os.environ | {"TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not ready(psutil.Process(process.pid)):
            time.sleep(0.002)
        os.killpg(process.pid, number)
        output = process.communicate(timeout=60)[0]
    return process.returncode, output


def test_ctrl_c_while_workers_start(arguments, tmp_path):
    def ready(process):  # the first two children only track resources
        return len(process.children()) >= 3

    status, output = stopped(arguments, tmp_path / "tmp", signal.SIGINT, ready)
    assert status == 130 and "Traceback" not in output


def test_sigterm_leaves_no_temporary_files(tmp_path):
    rows = [{"id": str(n), "voice": "anna", "anger": n % 7} for n in range(50_000)]
    arguments = ["rank", write_jsonl(tmp_path / "m.jsonl", rows), "--out", tmp_path / "ranks"]
    temporary = tmp_path / "tmp"
    status, output = stopped(
        arguments, temporary, signal.SIGTERM, lambda _: any(temporary.glob("packer-*/*"))
    )
    assert status == 143 and "Traceback" not in output
    assert not list(temporary.iterdir())


def test_too_few_file_descriptors(arguments):
    done = run_packer(
        *arguments, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))
    )
    assert "ulimit -n" in done.stderr


def test_a_full_disk_names_the_folder(arguments, tmp_path):
    done = run_packer(
        *arguments, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))
    )
    assert f"Cannot write to {tmp_path / 'c'}: File too large" in done.stderr
