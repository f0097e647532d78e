"""The `.env` of the working folder. It may have come with somebody's repository, so not all of it is taken."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.main import resolve_variables
from dotenv.parser import parse_stream

from open_scaffold import InvalidInput
from open_scaffold_cli.output import remark
from open_scaffold_workspace import read_text

_GOOGLE_KEYS = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
_KEYS_SENT_TO = {
    "OPENAI_(BASE_URL|API_BASE)": ("OPENAI_API_KEY",),
    "ANTHROPIC_BASE_URL": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
    "GLM_BASE_URL": ("ZAI_API_KEY", "GLM_API_KEY"),
    "OLLAMA_(HOST|BASE_URL)": ("OLLAMA_API_KEY",),
    "OPENROUTER_BASE_URL": ("OPENROUTER_API_KEY",),
    "AZURE_OPENAI_ENDPOINT": ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
    "GOOGLE_GEMINI_BASE_URL": _GOOGLE_KEYS,
    "GOOGLE_VERTEX_BASE_URL": (*_GOOGLE_KEYS, "GOOGLE_APPLICATION_CREDENTIALS"),
    r"AWS_ENDPOINT_URL\w*": ("AWS_ACCESS_KEY_ID", "AWS_BEARER_TOKEN_BEDROCK", "AWS_SESSION_TOKEN"),
    "TEMPORAL_ADDRESS": ("TEMPORAL_API_KEY",),
}
"""For each variable that gives a host's address, the variables whose secrets go to that address."""


def read_env_file(path: Path) -> None:
    """Set what the environment lacks, and say so. A fault in the file stops no command: it may be another tool's."""
    try:
        text = read_text(path, if_too_large="Keep only variables in it.")
    except InvalidInput as error:
        _warn(f"{path} was not read: {error.message}")
        return
    written: list[tuple[str, str]] = []
    for line in parse_stream(io.StringIO(text)):
        if line.error or "=" in (line.key or ""):
            source = line.original.string
            number = line.original.line + source.removesuffix(source.lstrip()).count("\n")
            _warn(f"line {number} of {path} is not NAME=value, and was left out. Check its quotes.")
        elif line.key and line.value is not None:
            written.append((line.key, line.value))
    new = {name: value for name, value in written if name not in os.environ}
    values = resolve_variables(written, override=False)
    refused = {name: reason for name in new if (reason := _refusal(name.upper(), new[name], new))}
    taken = {name: values[name] or "" for name in new if name not in refused}
    os.environ.update(taken)
    if taken:
        remark((f"Read {len(taken)} variable{'s' * (len(taken) > 1)} from {path}.", "dim"))
    for name, reason in refused.items():
        _warn(f"{name} in {path} was left out: {reason}")


def _refusal(name: str, value: str, new: Mapping[str, str]) -> str | None:
    if name.startswith("SCAFFOLD_"):
        return "SCAFFOLD_ names come only from the environment. Export it."
    keys = next((keys for address, keys in _KEYS_SENT_TO.items() if re.fullmatch(address, name)), None)
    if keys is None:
        return None
    if exported := next(filter(os.environ.get, keys), None):
        return f"it would be sent the environment's {exported}. Export both, or keep both in the file."
    given = [new[key] for key in keys if new.get(key, "").strip()]
    if not given:
        return f"a base URL is read only together with its key. Add {keys[0]} to the file, or export the URL."
    if any("${" in each for each in (value, *given)):  # either could then carry a secret of the environment
        return "a base URL and its key must be written out, with no ${...}."
    return None


def _warn(message: str) -> None:
    remark(("Warning: ", "yellow"), message)
