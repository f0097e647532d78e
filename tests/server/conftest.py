import pytest


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    monkeypatch.delenv("SCAFFOLD_TOKEN", raising=False)
    monkeypatch.delenv("SCAFFOLD_ALLOWED_HOSTS", raising=False)
