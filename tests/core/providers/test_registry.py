import subprocess
import sys

import pytest

from open_scaffold.domain.errors import ConfigError
from open_scaffold.providers import FunctionProvider
from open_scaffold.providers.registry import ProviderRegistryLive
from open_scaffold.services.results import unwrap
from tests.support.model_calls import Heard, request
from tests.support.model_host import recorded


def test_the_whole_model_string_comes_before_its_prefix():
    whole, prefix = FunctionProvider(str), FunctionProvider(str)
    registry = ProviderRegistryLive({"openai": prefix, "openai:big": whole})
    assert (unwrap(registry.resolve("openai:big")), unwrap(registry.resolve("openai:small"))) == (whole, prefix)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("antropic:x", "Did you mean 'anthropic'?"),
        ("gpt-5", "PREFIX:NAME"),
        ("anthropic:x", "ANTHROPIC_API_KEY"),
        ("openai:x", "OPENAI_API_KEY"),
        ("glm:x", "ZAI_API_KEY"),
    ],
)
def test_a_model_that_cannot_be_served_says_why(model, words):
    error = ProviderRegistryLive({}).resolve(model).failure()
    assert isinstance(error, ConfigError)
    assert words in error.message


def test_a_missing_sdk_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "claude_agent_sdk", None)
    monkeypatch.setitem(sys.modules, "openai", None)
    registry = ProviderRegistryLive({})
    assert "open-scaffold[claude-code]" in registry.resolve("claude-code:").failure().message
    assert "open-scaffold[openai]" in registry.resolve("ollama:x").failure().message


def test_a_bare_function_is_refused():
    with pytest.raises(ConfigError, match="FunctionProvider"):
        ProviderRegistryLive({"test": lambda request: "Hi"})


def test_status_names_what_is_missing_and_no_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-private")
    monkeypatch.setenv("ZAI_API_KEY", "sk-private\nsecond line")
    status = {each.name: each for each in ProviderRegistryLive({"mine": FunctionProvider(str)}).status()}
    unready = {name for name, each in status.items() if not each.ready}
    assert unready == {"anthropic", "openrouter", "glm", "google", "vertex", "bedrock", "azure"}
    assert "ANTHROPIC_API_KEY" in status["anthropic"].missing[0]
    assert "sk-private" not in str(status)


async def test_a_built_in_is_made_once_from_the_environment(host, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "test-token")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", host.url)
    host.answer(recorded("anthropic/text.sse"))
    registry = ProviderRegistryLive({})
    provider = unwrap(registry.resolve("anthropic:a"))
    assert unwrap(registry.resolve("anthropic:b")) is provider
    assert unwrap(await provider.complete(request(), Heard())).output == "Hello"
    await registry.aclose()
    assert host.requests[0].headers["authorization"] == "Bearer test-token"


def test_importing_loads_no_adapter_and_asking_for_status_no_sdk():
    script = """
import sys, open_scaffold, open_scaffold.providers
from open_scaffold.providers import FunctionProvider
print(sorted(name.rpartition(".")[2] for name in sys.modules if name.startswith("open_scaffold.providers.")))
from open_scaffold.providers.registry import ProviderRegistryLive
ProviderRegistryLive({}).status()
print(sorted({"anthropic", "openai", "claude_agent_sdk", "genai_prices"} & sys.modules.keys()))
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert printed.splitlines() == ["['function']", "[]"]
