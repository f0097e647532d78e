"""Finds the places where our code blocks the event loop: on a file, a socket, SQLite, a sleep or another thread.

blockbuster wraps the calls that block. It watches asyncio only, which is enough, as the same code runs on trio.
A call is noted and then goes ahead, since an error raised inside the engine could be retried or logged, and so be lost.
"""

import functools
import inspect
import traceback
from contextlib import contextmanager
from pathlib import Path

from blockbuster import BlockBuster, BlockBusterFunction

ROOT = Path(__file__).parents[2]
_OURS, _TESTS = f"{ROOT / 'packages'}/", f"{ROOT / 'tests'}/"

MAY_BLOCK = [
    # The one deliberate wait: while commits are quick, waiting a few milliseconds costs less than being woken.
    ("layers/sql/request_thread.py", {"_wait"}),
    # Python finds and reads a module, and the table of media types, once, on the thread that first needs it.
    ("<frozen importlib._bootstrap>", {"_find_and_load", "_find_spec"}),
    ("/mimetypes.py", {"init"}),
    # Where a log record goes is up to the application's handlers.
    ("/logging/__init__.py", {"callHandlers"}),
    # `ProviderRegistry.resolve` is synchronous, and a provider that it makes may look once for a file or program.
    ("providers/registry.py", {"resolve"}),
    # libsql-client blocks on a local file, which is why it is given a private thread with a loop of its own.
    ("layers/sql/libsql/link.py", {"_batch"}),
]
"""The policy: the functions, by file, under which the loop may block."""

_found = []


@contextmanager
def blocking_calls():
    """Give a list that gains a description of each blocking call that our code makes on an event loop."""
    for function in _watched():
        function.activate()
    _found.clear()
    try:
        yield _found
    finally:
        for function in _watched():
            function.deactivate()


@functools.cache
def _watched():
    # The check of locks fires only when another thread happens to hold one, so the waits are watched in its place.
    functions = [each for name, each in BlockBuster().functions.items() if not name.startswith("threading.Lock.")]
    starting_a_thread = [("/threading.py", {"start"}), ("concurrent/futures/thread.py", {"submit"})]
    functions += [
        BlockBusterFunction(None, "threading.Condition.wait", can_block_functions=starting_a_thread),
        BlockBusterFunction(None, "threading.Thread.join"),
        BlockBusterFunction(None, "queue.SimpleQueue.get", can_block_predicate=_returns_at_once),
    ]
    for function in functions:
        function.can_block_predicate = functools.partial(_note, function, function.can_block_predicate)
    return functions


def _returns_at_once(queue, block=True, timeout=None):
    return not block or timeout == 0


def _note(function, is_harmless, /, *args, **kwargs):
    caller = inspect.currentframe().f_back
    if not is_harmless(*args, **kwargs) and _is_our_fault(caller, function.can_block_functions + MAY_BLOCK):
        stack = "".join(traceback.format_stack(caller.f_back, limit=12))
        _found.append(f"{function.full_name} blocked the event loop:\n{stack}")
    return True


def _is_our_fault(frame, excused):
    """The nearest of the repository's callers is to blame, so a test and its callbacks may block as they like."""
    ours = False
    for each, _ in traceback.walk_stack(frame):
        file, name = each.f_code.co_filename, each.f_code.co_name
        if file.startswith(_TESTS) and not ours:
            return False
        if any(file.endswith(ending) and name in names for ending, names in excused):
            return False
        ours = ours or file.startswith(_OURS)
    return ours
