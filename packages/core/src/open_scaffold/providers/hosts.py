"""How the hosts of models differ, as data. `histories.mended` fits a request to one."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fnmatch import fnmatchcase

import attrs

_MB = 1024 * 1024
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_PDF = "application/pdf"


@attrs.frozen(kw_only=True)
class Host:
    """The defaults suit a host of which nothing is known: what it may take is left for it to judge."""

    name: str
    media: Mapping[str, int | None] = {"image/*": None, _PDF: None, "audio/*": None}
    """The media types that it takes, as patterns, each with the most bytes of base64. Other text files go as text."""
    links: tuple[str, ...] = ("image/*",)
    """The media types that it also takes by address."""
    longest_side: int | None = None
    """Of an image, in pixels."""
    most_media_bytes: float = math.inf
    most_images: float = math.inf
    """In one request, as `most_media_bytes` is."""
    crowded_above: float = math.inf
    crowded_side: int | None = None
    """What `longest_side` falls to in a request with more images than `crowded_above`."""
    call_id: str | None = None
    """A pattern that each tool call's id must fit. Such a host also wants no id twice in a request."""
    takes_empty_turns: bool = True
    user_speaks_first: bool = False
    takes_tuples: bool = False
    """Whether a tool's schema may have `prefixItems`."""
    takes_schemas: bool = True
    """False for a host that has JSON mode only."""
    format_beside_tools: bool = True
    """False where a response format leaves the model no way to call a tool."""
    enforces_schemas: bool = True
    """False where a response format may go unheeded, so that the prompt must give the schema too."""
    says_when_cut_off: bool = True
    """False where a reply that reached its token limit may be called complete, as by llama.cpp's Responses API."""
    token_limit: str = "max_tokens"
    """Its name for that option on Chat Completions."""
    lacks_models: tuple[str, ...] = ()
    """Patterns for the models that only the host's other protocol has."""
    plain_models: tuple[str, ...] = ()
    """Patterns for the models that do not reason, and may refuse to be asked for encrypted reasoning."""
    says_why_it_stops: bool = False
    """Whether a stream with no finish reason is known to have been cut off."""
    listed_as: str | None = None
    """Its id in genai-prices."""

    def pattern_for(self, media_type: str) -> str | None:
        """The entry of `media` that a type falls under."""
        return next((pattern for pattern in self.media if fnmatchcase(media_type, pattern)), None)

    def serves(self, model_name: str) -> bool:
        return not any(fnmatchcase(model_name, pattern) for pattern in self.lacks_models)

    def encrypts_reasoning_of(self, model_name: str) -> bool:
        return not any(fnmatchcase(model_name, pattern) for pattern in self.plain_models)

    def fetches(self, media_type: str) -> bool:
        return any(fnmatchcase(media_type, pattern) for pattern in self.links)


ANTHROPIC = Host(
    name="anthropic",
    media=dict.fromkeys(_IMAGES, 10 * _MB) | {_PDF: 28 * _MB},
    links=("image/*", _PDF),
    longest_side=8000,
    most_media_bytes=28 * _MB,  # A request may have 32 MB, text included.
    most_images=100,
    crowded_above=20,
    crowded_side=2000,
    call_id=r"[a-zA-Z0-9_-]+",
    takes_empty_turns=False,
    user_speaks_first=True,
    takes_tuples=True,
    listed_as="anthropic",
)
CLAUDE_CODE = attrs.evolve(ANTHROPIC, name="claude-code", user_speaks_first=False, listed_as=None)
OPENAI = Host(
    name="openai",
    media=dict.fromkeys((*_IMAGES, _PDF, "audio/wav", "audio/mpeg"), 50 * _MB),
    most_media_bytes=50 * _MB,
    links=("image/*", _PDF),
    call_id=r".{1,40}",
    listed_as="openai",
)
OPENAI_CHAT = attrs.evolve(OPENAI, links=("image/*",), token_limit="max_completion_tokens")
OPENAI_RESPONSES = attrs.evolve(
    OPENAI,
    media=dict.fromkeys((*_IMAGES, _PDF), 50 * _MB),
    lacks_models=("*-audio*", "*-search-preview*", "*-search-api*"),
    plain_models=("*gpt-3*", "*gpt-4*", "*chat-latest"),
)
AZURE = attrs.evolve(OPENAI, name="azure", says_why_it_stops=True, listed_as="azure")
GLM = Host(name="glm", media={"image/*": None}, takes_schemas=False, format_beside_tools=False, listed_as="zai")
OLLAMA = Host(name="ollama", media={"image/*": None}, format_beside_tools=False)
OPENROUTER = Host(
    name="openrouter",
    format_beside_tools=False,
    links=("image/*", _PDF),
    call_id=r"[a-zA-Z0-9_-]{1,64}",
    listed_as="openrouter",
)
GOOGLE = Host(
    name="google",
    media=dict.fromkeys(("image/*", _PDF, "audio/*", "video/*"), 100 * _MB),
    links=("*",),
    takes_empty_turns=False,
    user_speaks_first=True,
    takes_tuples=True,
    listed_as="google",
)
VERTEX = attrs.evolve(GOOGLE, name="vertex")
BEDROCK = Host(
    name="bedrock",
    media=dict.fromkeys(_IMAGES, 5 * _MB) | {_PDF: 6 * _MB},
    links=("image/*", _PDF),
    longest_side=8000,
    call_id=r"[a-zA-Z0-9_-]{1,64}",
    takes_empty_turns=False,
    user_speaks_first=True,
    says_why_it_stops=True,
    listed_as="aws",
)
COMPATIBLE = Host(name="compatible", format_beside_tools=False)
"""Any other host that copies OpenAI's or Anthropic's protocol, such as llama.cpp or vLLM."""
COMPATIBLE_RESPONSES = attrs.evolve(
    COMPATIBLE,
    media={"image/*": None, _PDF: None},
    links=("image/*", _PDF),
    enforces_schemas=False,
    says_when_cut_off=False,
    plain_models=OPENAI_RESPONSES.plain_models,
)
