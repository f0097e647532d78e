"""Runs a program, and ends it with all that it started once it exits, its caller dies, or SIGTERM comes.

    python -I -S guard.py CALLER_PID LOCK_FILE PROGRAM [ARGUMENT...]

A process of its own, because a caller that gets `kill -9` can tidy nothing. It starts for every command, so it
imports little.
"""

import ctypes
import fcntl
import os
import signal
import sys
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_WATCH_SECONDS = 0.05
_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_SIGNALS = {*_STOP_SIGNALS, signal.SIGALRM}


def main(caller: int, lock_file: str, arguments: list[str]) -> int:
    with suppress(PermissionError):
        # Out of the caller's process group, so that a kill of that group spares the guard.
        os.setsid()
    if sys.platform == "linux":
        # Orphans become our children, so a daemon that leaves the program's group is still found.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if lock_file:
        fcntl.flock(os.open(lock_file, os.O_CREAT | os.O_RDWR, 0o666), fcntl.LOCK_EX)
    if os.getppid() != caller:
        return 1
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    try:
        program = os.posix_spawnp(
            arguments[0], arguments, os.environ, setpgroup=0, setsigmask=(), setsigdef=(signal.SIGPIPE, signal.SIGXFSZ)
        )
    except OSError as error:
        print(f"{arguments[0]}: {error.strerror}", file=sys.stderr)
        return 127
    status = _wait(program, caller)
    _end_the_rest(program)
    return status if status >= 0 else 128 - status


def _wait(program: int, caller: int) -> int:
    def stop_if_due(number: int, _frame: object) -> None:
        if number in _STOP_SIGNALS or os.getppid() != caller:
            _kill(-program)
            _kill(program)

    for number in _SIGNALS:
        signal.signal(number, stop_if_due)
    signal.setitimer(signal.ITIMER_REAL, _WATCH_SECONDS, _WATCH_SECONDS)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
    while (ended := os.wait())[0] != program:
        pass
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    return os.waitstatus_to_exitcode(ended[1])


def _end_the_rest(program: int) -> None:
    _kill(-program)
    with suppress(ChildProcessError):
        while True:
            # This raises once no child is left. Each one that dies hands its own children to us.
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for child in _children():
                    _kill(child)
                os.wait()


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _kill(target: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(target, signal.SIGKILL)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2], sys.argv[3:]))
