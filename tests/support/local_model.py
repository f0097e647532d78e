"""A small real model on llama.cpp, on loopback. It speaks both the OpenAI and the Anthropic protocol."""

import argparse
import http.client
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from tests.support.needs import missing

ALIAS = "smollm2-360m"
REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"
HERE = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "open-scaffold"
SERVER = CACHE / "llama.cpp" / "bin" / "llama-server"
WEIGHTS = CACHE / f"{ALIAS}.gguf"
START_SECONDS = 120


def environment(url):
    """The variables that point the `openai:` and `anthropic:` providers at the server."""
    return {
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_KEY": "local-model",
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "local-model",
    }


def install():
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "install.lock"):
        if not SERVER.exists():
            prefix = SERVER.parents[1]
            _run("micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", "llama.cpp=*=cpu*")
        if not WEIGHTS.exists():
            partial = WEIGHTS.with_suffix(".partial")
            _run("uv", "run", "--no-project", HERE / "hf2gguf.py", REPOSITORY, partial)
            partial.replace(WEIGHTS)


@contextmanager
def local_model(port=0, context=8192):
    """Serve the model, by default on a free port, and give its address."""
    if not (SERVER.exists() and WEIGHTS.exists()):
        missing("the local model is not installed: python -m tests.support.local_model --install")
    port = _free(port)
    command = [SERVER, "-m", WEIGHTS, "--alias", ALIAS, "--host", "127.0.0.1", "--port", str(port), "-c", str(context)]
    command += ["--jinja", "--chat-template-file", HERE / "tools.jinja"]
    # Its threads wait for each other by spinning, which is ruinous when they must share a core.
    command += ["--threads", str(max(1, (os.cpu_count() or 1) // 2))]
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _healthy(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"llama-server did not start:\n{log.read()[-2000:].decode(errors='replace')}")
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def _run(program, *arguments):
    found = shutil.which(program, path=Path(sys.executable).parent) or shutil.which(program)
    if not found:
        raise RuntimeError(f"The local model needs {program}. Install it, and put it on the PATH.")
    subprocess.run([found, *arguments], check=True)


def _free(port):
    try:
        with socket.create_server(("127.0.0.1", port)) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        raise RuntimeError(f"Cannot listen on port {port} ({error}). Choose another with --port.") from error


def _healthy(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.support.local_model", description=__doc__)
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--install", action="store_true", help="install llama.cpp and the model, and stop")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    install()
    if arguments.install:
        print(f"{ALIAS} is installed in {CACHE}")
        return
    with suppress(KeyboardInterrupt), local_model(arguments.port) as url:
        exports = "\n".join(f"export {name}={value}" for name, value in environment(url).items())
        print(f"Serving {ALIAS}; stop with Ctrl-C. In another shell:\n\n{exports}\n")
        print(f"Then use the model openai:{ALIAS} or anthropic:{ALIAS}.", flush=True)
        signal.pause()


if __name__ == "__main__":
    try:
        main()
    except (RuntimeError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
