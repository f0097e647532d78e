import os

import pytest

from tests.support.model_host import model_host

HOSTS = ("ANTHROPIC_", "OPENAI_", "OPENROUTER_", "CLAUDE", "ZAI_", "GLM_", "OLLAMA_")
HOSTS += ("GOOGLE_", "GEMINI_", "AWS_", "AZURE_")


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(HOSTS):
            monkeypatch.delenv(name)
    # Without these, an SDK would look for another host.
    for name in ("DO_NOT_TRACK", "PYDANTIC_AI_NO_VERSION_CHECK"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def host():
    with model_host() as host:
        yield host
