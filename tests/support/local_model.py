"""A small real model on llama.cpp, on loopback. It speaks both the OpenAI and the Anthropic protocol."""

import http.client
import os
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.needs import missing
from tests.support.servers import (
    CACHE,
    START_SECONDS,
    command_line,
    free_port,
    install_and_serve,
    install_from_conda_forge,
    install_lock,
    run_installer,
)

ALIAS = "smollm2-360m"
REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"
HERE = Path(__file__).parent
SERVER = CACHE / "llama.cpp" / "bin" / "llama-server"
WEIGHTS = CACHE / f"{ALIAS}.gguf"


def environment(url):
    """The variables that point the `openai:` and `anthropic:` providers at the server."""
    return {
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_KEY": "local-model",
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "local-model",
    }


def install():
    with install_lock():
        if not SERVER.exists():
            install_from_conda_forge(SERVER.parents[1], "llama.cpp=*=cpu*")
        if not WEIGHTS.exists():
            partial = WEIGHTS.with_suffix(".partial")
            run_installer("uv", "run", "--no-project", HERE / "hf2gguf.py", REPOSITORY, partial)
            partial.replace(WEIGHTS)
    return CACHE


@contextmanager
def local_model(port=0, context=8192):
    """Serve the model, by default on a free port, and give its address."""
    if not (SERVER.exists() and WEIGHTS.exists()):
        missing("the local model is not installed: python -m tests.support.local_model --install")
    port = free_port(port)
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


def _healthy(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


def _usage(url):
    exports = "\n".join(f"export {name}={value}" for name, value in environment(url).items())
    return f"{exports}\n\nThen use the model openai:{ALIAS} or anthropic:{ALIAS}."


if __name__ == "__main__":
    parser = command_line("local_model", __doc__)
    parser.add_argument("--port", type=int, default=8080)
    arguments = parser.parse_args()
    install_and_serve(arguments, install, local_model(arguments.port), _usage)
