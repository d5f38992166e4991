"""The `packer` command, made easy to interrupt: python -m tests.pipeline.victim MODE ARGUMENTS...

`units`: work units of two clips, so that a small corpus has many. It writes the release once stdin is closed.
`forking`: for each number on stdin, a build that is killed just before its Nth change to the file system.
"""

import io
import os
import signal
import sys
from functools import partial

from packer.cli import main
from packer.core import processes
from packer.pipeline import build, unit

CHANGES = {"os.rename", "os.link", "os.mkdir", "os.remove", "os.rmdir", "os.chmod", "fcntl.flock"}


def run_until(last):
    steps = 0

    def count(event, arguments):
        nonlocal steps
        if event in CHANGES or (event == "open" and arguments[2] & os.O_CREAT):
            steps += 1
            if steps == last:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.stdout = sys.stderr = io.StringIO()
    sys.addaudithook(count)
    try:
        main()
    finally:
        os.write(1, f"{steps}\n".encode())
        os._exit(0)


def once_stdin_is_closed(function, *arguments):
    sys.stdin.read()
    return function(*arguments)


if __name__ == "__main__":
    unit.UNIT_CLIPS = 2
    if sys.argv.pop(1) == "forking":
        sys.dont_write_bytecode = True  # or the first build would take more steps than the others
        processes.Pool.map = lambda _, function, tasks: map(function, tasks)  # so that every step is counted
        for line in sys.stdin:
            if not (child := os.fork()):
                run_until(int(line))
            if os.waitpid(child, 0)[1]:
                print("killed", flush=True)
    else:
        build.replacing = partial(once_stdin_is_closed, build.replacing)
        main()
