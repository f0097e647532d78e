"""The built-in prefixes that go through pydantic-ai. Each is set up from the variables that its own SDK reads."""

from __future__ import annotations

import asyncio
import os
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import anyio
from returns.result import Failure, Result

from open_scaffold.domain.errors import ConfigError, ScaffoldError
from open_scaffold.domain.messages import ModelRequest, Reply
from open_scaffold.providers.bridge.provider import BridgedProvider
from open_scaffold.services.provider import Stream

if TYPE_CHECKING:
    from pydantic_ai.models import Model


class _Cloud(BridgedProvider):
    _key_variables: ClassVar[tuple[str, ...]]
    _url_variable: ClassVar[str]

    def __init__(self) -> None:
        super().__init__()
        self._key_variable = next(filter(_setting, self._key_variables), "")
        self._key = _setting(self._key_variable)
        self._url = _setting(self._url_variable).rstrip("/") or None
        self._secrets.append(self._key)

    def problems(self) -> list[ScaffoldError]:
        found: list[ScaffoldError] = [ConfigError(need, code="MISSING_KEY") for need in self._missing()]
        if not (self._key.isascii() and self._key.isprintable()):
            found.append(ConfigError(f"{self._key_variable} holds characters that no key has. Copy it again."))
        if self._url and not self._url.startswith(("http://", "https://")):
            found.append(ConfigError(f"{self._url_variable} must start with http:// or https://."))
        return found + super().problems()

    def _missing(self) -> list[str]:
        """A sentence for each setting that is known to be absent."""
        raise NotImplementedError


class Gemini(_Cloud):
    _title = "The 'google:' provider"
    _extra = "google"
    _packages = ("pydantic_ai", "google.genai")
    _key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    _url_variable = "GOOGLE_GEMINI_BASE_URL"
    _credentials = "GOOGLE_API_KEY or GEMINI_API_KEY"

    def _missing(self) -> list[str]:
        return [] if self._key else ["'google:' models need a key. Set GOOGLE_API_KEY or GEMINI_API_KEY."]

    def _new_model(self, name: str, closing: AsyncExitStack) -> Model:
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        return GoogleModel(name, provider=GoogleProvider(api_key=self._key, base_url=self._url))


class Vertex(_Cloud):
    """Signs in with Google's default credentials where a project is named, and otherwise with a key."""

    _title = "The 'vertex:' provider"
    _extra = "vertex"
    _packages = ("pydantic_ai", "google.genai")
    _key_variables = ("GOOGLE_API_KEY",)
    _url_variable = "GOOGLE_VERTEX_BASE_URL"
    _credentials = "your Google Cloud credentials and GOOGLE_CLOUD_PROJECT, or GOOGLE_API_KEY"

    def __init__(self) -> None:
        super().__init__()
        self._project = _setting("GOOGLE_CLOUD_PROJECT")

    def _missing(self) -> list[str]:
        if self._project or self._key:
            return []
        return [
            "'vertex:' models need a project or a key. Set GOOGLE_CLOUD_PROJECT and run "
            "`gcloud auth application-default login`, or set GOOGLE_API_KEY."
        ]

    async def complete(self, request: ModelRequest, stream: Stream) -> Result[Reply, ScaffoldError]:
        if self._project and anyio.get_cancelled_exc_class() is not asyncio.CancelledError:
            message = "Google's SDK signs in to a project only on asyncio, not on trio. Run 'vertex:' on asyncio."
            return Failure(ConfigError(message))
        return await super().complete(request, stream)

    def _new_model(self, name: str, closing: AsyncExitStack) -> Model:
        import google.auth
        from google.auth.exceptions import DefaultCredentialsError
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google_cloud import GoogleCloudProvider

        if not self._project:
            return GoogleModel(name, provider=GoogleCloudProvider(api_key=self._key, base_url=self._url))
        try:
            credentials, _ = google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])
        except DefaultCredentialsError as error:
            raise ConfigError(
                "'vertex:' models need Google Cloud credentials. Run `gcloud auth application-default login`, or "
                f"set GOOGLE_APPLICATION_CREDENTIALS to a key file. Google's SDK says: {error}",
                code="MISSING_KEY",
            ) from error
        # Google serves its newest models only from the global location.
        location = _setting("GOOGLE_CLOUD_LOCATION") or "global"
        cloud = GoogleCloudProvider(
            credentials=credentials, project=self._project, location=location, base_url=self._url
        )
        return GoogleModel(name, provider=cloud)


class Bedrock(_Cloud):
    """Signs in with a Bedrock API key, or with whatever boto3 finds: variables, a profile or the machine's role."""

    _title = "The 'bedrock:' provider"
    _extra = "bedrock"
    _packages = ("pydantic_ai", "boto3")
    _key_variables = ("AWS_BEARER_TOKEN_BEDROCK", "AWS_SECRET_ACCESS_KEY")
    _url_variable = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
    _credentials = "your AWS credentials, and that they may use this model in this region"
    _NO_REGION = "'bedrock:' models need a region. Set AWS_REGION, or name one in your AWS profile."

    def __init__(self) -> None:
        super().__init__()
        self._region = _setting("AWS_REGION") or _setting("AWS_DEFAULT_REGION") or None
        self._secrets.append(_setting("AWS_SESSION_TOKEN"))

    def _missing(self) -> list[str]:
        profiles = Path(os.path.expanduser(_setting("AWS_CONFIG_FILE") or "~/.aws/config"))
        return [] if self._region or os.path.isfile(profiles) else [self._NO_REGION]

    def _new_model(self, name: str, closing: AsyncExitStack) -> Model:
        import boto3
        from botocore.config import Config
        from pydantic_ai.models.bedrock import BedrockConverseModel
        from pydantic_ai.providers.bedrock import BedrockProvider

        session = boto3.Session(region_name=self._region)
        if not session.region_name:
            raise ConfigError(self._NO_REGION, code="MISSING_KEY")
        if not self._key and session.get_credentials() is None:
            raise ConfigError(
                "'bedrock:' models need AWS credentials. Set AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE.",
                code="MISSING_KEY",
            )
        # boto3 takes its retries from the client alone, so the client is made here and not by pydantic-ai.
        config = Config(retries={"total_max_attempts": 1}, read_timeout=300, max_pool_connections=100)
        client = session.client("bedrock-runtime", config=config, endpoint_url=self._url)
        closing.callback(client.close)
        return BedrockConverseModel(name, provider=BedrockProvider(bedrock_client=client))


class Azure(_Cloud):
    """Speaks the Responses API, on which today's models take tools. A dated API version means Chat Completions."""

    _title = "The 'azure:' provider"
    _extra = "azure"
    _packages = ("pydantic_ai", "openai", "tiktoken")
    _key_variables = ("AZURE_OPENAI_API_KEY",)
    _url_variable = "AZURE_OPENAI_ENDPOINT"
    _credentials = "AZURE_OPENAI_API_KEY"

    def _missing(self) -> list[str]:
        settings = {"AZURE_OPENAI_ENDPOINT": self._url, "AZURE_OPENAI_API_KEY": self._key}
        absent = " and ".join(name for name, value in settings.items() if not value)
        return [f"'azure:' models need an endpoint and a key. Set {absent}."] if absent else []

    def _new_model(self, name: str, closing: AsyncExitStack) -> Model:
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel, OpenAIResponsesModelSettings
        from pydantic_ai.providers.azure import AzureProvider

        endpoint = self._url or ""
        dated = bool(_setting("OPENAI_API_VERSION")) and not endpoint.endswith("/v1")
        if not dated and not endpoint.endswith("/v1"):
            endpoint = f"{endpoint.removesuffix('/openai')}/openai/v1"
        azure = AzureProvider(azure_endpoint=endpoint, api_key=self._key)
        # The SDK loads each API on first use; here that is off the event loop.
        _ = azure.client.chat.completions if dated else azure.client.responses
        if dated:
            return OpenAIChatModel(name, provider=azure)
        return OpenAIResponsesModel(name, provider=azure, settings=OpenAIResponsesModelSettings(openai_store=False))


def _setting(variable: str) -> str:
    return os.environ.get(variable, "").strip()
