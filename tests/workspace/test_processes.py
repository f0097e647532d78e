import subprocess
import sys

import anyio
import psutil
import pytest

from open_scaffold import InvalidInput
from open_scaffold_workspace import run_command

# A child, and one that leaves the process group as a daemon does.
TREE = "sleep 600 & a=$!; setsid sleep 600 & echo $$ $a $! > pids.new; mv pids.new pids; "
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs setsid and a subreaper")


async def tree_in(folder):
    with anyio.fail_after(60):
        while not (folder / "pids").exists():
            await anyio.sleep(0.02)
    return [int(pid) for pid in (folder / "pids").read_text().split()]


def alive(pids):
    return [pid for pid in pids if psutil.pid_exists(pid)]


async def test_a_command_gets_input_and_environment_and_gives_its_output(tmp_path):
    result = await run_command("cat; echo $WORD >&2; exit 3", cwd=tmp_path, timeout=60, input="é ", env={"WORD": "two"})
    assert (result.exit_code, result.output, result.timed_out, result.ok) == (3, "é two\n", False, False)


async def test_a_list_of_arguments_meets_no_shell(tmp_path):
    assert (await run_command(["echo", "$HOME; ls"], cwd=tmp_path, timeout=60)).output == "$HOME; ls\n"
    absent = await run_command(["no-such-program"], cwd=tmp_path, timeout=60)
    assert (absent.exit_code, absent.output) == (127, "no-such-program: No such file or directory\n")


async def test_long_output_keeps_its_start_and_end_and_unread_input_blocks_nothing(tmp_path):
    result = await run_command("seq 200000", cwd=tmp_path, timeout=60, max_output=100, input="x" * 1_000_000)
    assert result.output.startswith("1\n2\n") and result.output.endswith("199999\n200000\n")
    assert "1288795 bytes left out" in result.output


async def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(InvalidInput, match="gone: there is no such folder"):
        await run_command("true", cwd=tmp_path / "gone", timeout=60)


async def test_a_timeout_ends_the_command(tmp_path):
    result = await run_command("sleep 600", cwd=tmp_path, timeout=0.3)
    assert result.timed_out and not result.ok and result.exit_code != 0


@linux_only
async def test_what_a_finished_command_left_running_is_ended(tmp_path):
    assert (await run_command(TREE, cwd=tmp_path, timeout=60)).ok
    assert alive(await tree_in(tmp_path)) == []


@linux_only
async def test_cancelling_ends_the_whole_tree(tmp_path):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: run_command(TREE + "wait", cwd=tmp_path, timeout=None))
        pids = await tree_in(tmp_path)
        assert alive(pids) == pids
        tasks.cancel_scope.cancel()
    assert alive(pids) == []


@linux_only
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_tree_of_a_killed_caller_is_gone_before_its_lock_is_taken_again(tmp_path):
    program = (
        "import anyio, pathlib, sys; from open_scaffold_workspace import run_command\n"
        "anyio.run(lambda: run_command(sys.argv[1], cwd=pathlib.Path(), timeout=None, lock=pathlib.Path('lock')))"
    )
    with subprocess.Popen([sys.executable, "-c", program, TREE + "wait"], cwd=tmp_path) as caller:
        try:
            await tree_in(tmp_path)
            assert (await run_command("true", cwd=tmp_path, timeout=0.5, lock=tmp_path / "lock")).timed_out
        finally:
            caller.kill()
    survivors = "for pid in $(cat pids); do test ! -e /proc/$pid || echo $pid; done"
    result = await run_command(survivors, cwd=tmp_path, timeout=60, lock=tmp_path / "lock")
    assert (result.ok, result.output) == (True, "")
