"""Real processes, really killed. The release stays whole, and a rerun gives the usual bytes."""

import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from packer import open_release
from packer.pipeline.build import ClipsRejected
from tests.corpora import fingerprint, make_rows, wav_bytes, write_jsonl
from tests.support import ROOT, TINY_CHECKPOINT, run_packer

CLIPS = 48


class Scene:
    """An earlier release, and a build that is about to replace it."""

    def __init__(self, build, folder):
        self.build, self.folder, self.out, self.cache = build, folder, folder / "release", folder / "cache"
        rows = make_rows(folder / "in", CLIPS)
        self.manifest = write_jsonl(folder / "in/new.jsonl", rows)
        self.earlier = build(write_jsonl(folder / "in/old.jsonl", rows[:6]), out=folder / "earlier").path
        (self.earlier / ".git").write_text("mine")
        self.before = fingerprint(self.earlier)
        self.after = fingerprint(build(self.manifest, out=folder / "undisturbed", cache=folder / "warm").path)
        self.after[".git"] = self.before[".git"]
        self.arguments = [
            "build",
            self.manifest,
            "--codec",
            TINY_CHECKPOINT,
            "--out",
            self.out,
            "--cache",
            self.cache,
        ]
        self.reset()

    def reset(self, warm=False):
        for path in (self.out, self.cache):
            shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(self.earlier, self.out)
        if warm:
            shutil.copytree(self.folder / "warm", self.cache)

    def start(self, mode="units"):
        command = [sys.executable, "-m", "tests.pipeline.victim", mode, *map(str, self.arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(command, cwd=ROOT, text=True, start_new_session=True, **pipes)

    def finished_units(self):
        return sum(b'"precision"' in path.read_bytes() for path in self.cache.glob("*.pack"))

    def wait_for_units(self, count, process):
        while self.finished_units() < count and process.poll() is None:
            time.sleep(0.005)

    def assert_whole(self):
        open_release(self.out)  # any next command settles an interrupted swap
        assert fingerprint(self.out) in (self.before, self.after)

    def rerun(self):
        result = self.build(self.manifest)
        assert fingerprint(self.out) == self.after
        assert not list(self.folder.glob(".release*"))
        return result.run


@pytest.fixture
def scene(build, tmp_path):
    return Scene(build, tmp_path)


def assert_gone(processes):
    _, alive = psutil.wait_procs(processes, timeout=30)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


def test_kill_at_44_moments_of_publishing(scene):
    with scene.start("forking") as victim:

        def run_until(step):
            scene.reset(warm=True)
            print(step, file=victim.stdin, flush=True)
            return victim.stdout.readline().strip()

        steps = int(run_until(0))
        # The swap and what follows it are the last steps: all of those, and a seeded draw of the others.
        for step in [*random.Random(0).sample(range(1, steps - 23), 20), *range(steps - 23, steps + 1)]:
            assert run_until(step) == "killed"
            scene.assert_whole()
            assert scene.rerun().encoded_clips == 0


@pytest.mark.parametrize("seed", range(6))
def test_kill_at_6_moments_of_encoding(scene, seed):
    draw = random.Random(seed)
    with scene.start() as victim:
        scene.wait_for_units(draw.randint(1, 6), victim)
        time.sleep(draw.random() / 50)
        workers = psutil.Process(victim.pid).children(recursive=True)
        victim.kill()
        assert_gone(workers)
    scene.assert_whole()
    finished = scene.finished_units()
    assert scene.rerun().encoded_clips == CLIPS - 2 * finished < CLIPS


def test_ctrl_c(scene):
    with scene.start() as victim:
        scene.wait_for_units(1, victim)
        everyone = [psutil.Process(victim.pid), *psutil.Process(victim.pid).children(recursive=True)]
        for process in everyone:
            process.send_signal(signal.SIGINT)
        _, errors = victim.communicate(timeout=60)
    assert (victim.returncode, "Traceback" in errors) == (130, False), errors
    assert_gone(everyone[1:])
    assert fingerprint(scene.out) == scene.before
    assert scene.rerun().encoded_clips < CLIPS


def test_workers_that_die_are_replaced(scene):
    with scene.start() as victim:
        scene.wait_for_units(1, victim)
        workers = [p for p in psutil.Process(victim.pid).children() if "popen_loky" in " ".join(p.cmdline())]
        assert len(workers) >= 2
        for worker in workers:
            worker.kill()
        _, errors = victim.communicate(timeout=120)
    assert victim.returncode == 0, errors
    assert fingerprint(scene.out) == scene.after


@pytest.mark.parametrize("warm", [False, True], ids=["while working", "while publishing"])
def test_a_disk_that_refuses_more(scene, warm):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    scene.reset(warm)
    assert "File too large" in run_packer(*scene.arguments, status=1, preexec_fn=limit_files).stderr
    assert fingerprint(scene.out) == scene.before
    scene.rerun()


@pytest.mark.parametrize("seed", range(8))
def test_a_damaged_cache_is_mended(scene, seed):
    scene.reset(warm=True)
    draw = random.Random(seed)
    for pack in sorted(scene.cache.glob("*.pack"), key=lambda path: path.stat().st_size):
        content = bytearray(pack.read_bytes())
        if seed == 0:
            del content[len(content) // 2 :]
        for _ in range(seed):
            content[draw.randrange(len(content))] ^= 0xFF
        pack.write_bytes(content)
    scene.rerun()


def test_a_source_that_changes_mid_build_is_rejected_and_poisons_nothing(scene, runner):
    recording = scene.folder / "in/audio/20.wav"
    original = recording.read_bytes()

    class Meddler:
        map, workers, kernels = runner.map, runner.workers, runner.kernels

        def run(self, job, units):
            recording.write_bytes(wav_bytes(999))
            return runner.run(job, units)

    with pytest.raises(ClipsRejected, match=r"clip-20.*the file changed"):
        scene.build(scene.manifest, Meddler())
    assert fingerprint(scene.out) == scene.before
    recording.write_bytes(original)
    assert scene.rerun().encoded_clips == 1


def test_builds_at_once_on_one_folder(scene):
    scene.reset(warm=True)
    victims = [scene.start() for _ in range(3)]
    with ThreadPoolExecutor(len(victims)) as threads:
        outputs = list(threads.map(lambda victim: victim.communicate(timeout=120), victims))
    assert [victim.returncode for victim in victims] == [0, 0, 0], outputs
    assert fingerprint(scene.out) == scene.after
