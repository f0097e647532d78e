"""A request's options, tools and output type, as pydantic-ai takes them."""

from __future__ import annotations

import sys
from typing import Any, cast

from pydantic_ai.messages import InstructionPart
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from typing_extensions import is_typeddict

from open_scaffold.domain.errors import ProviderError, suggest
from open_scaffold.domain.messages import ModelRequest
from open_scaffold.providers.schemas import OutputFormat


def answering_models(model: Model) -> list[Model]:
    """The models behind any wrappers and fallbacks."""
    if isinstance(model, FallbackModel):
        return [inner for each in model.models for inner in answering_models(each)]
    return answering_models(model.wrapped) if isinstance(model, WrapperModel) else [model]


def settings(model: Model, request: ModelRequest) -> ModelSettings:
    """An option that the model does not know is refused, as pydantic-ai would drop it without a word."""
    models = answering_models(model)
    known = set().union(*map(_option_names, models))
    for name in request.options:
        if name not in known:
            hint = suggest(name, sorted(known))
            raise ProviderError("INVALID_REQUEST", f"{request.model!r} has no option {name!r}. {hint}")
    defaults: dict[str, Any] = {}
    # The runtime retries, and logs each attempt.
    if any("max_retries" not in each.unsupported_settings for each in models):
        defaults["max_retries"] = 0
    if all("claude" in each.model_name and "cache" not in (each.settings or {}) for each in models):
        defaults["cache"] = True
    return cast(ModelSettings, defaults | request.options)


def _option_names(model: Model) -> set[str]:
    """pydantic-ai declares a model's own options in a `...Settings` dictionary beside its class."""
    modules = [sys.modules.get(kind.__module__) for kind in type(model).__mro__]
    declared = [
        value
        for module in filter(None, modules)
        for name, value in vars(module).items()
        if name.endswith("Settings") and is_typeddict(value)
    ]
    return {name for each in (ModelSettings, *declared) for name in each.__required_keys__ | each.__optional_keys__}


def parameters(model: Model, request: ModelRequest, output: OutputFormat | None) -> ModelRequestParameters:
    given = ModelRequestParameters(
        instruction_parts=[InstructionPart(request.system)] if request.system else None,
        function_tools=[
            ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=tool.parameters,
            )
            for tool in request.tools
        ],
    )
    if output is None:
        return given
    given.output_object = OutputObjectDefinition(output.schema, name="output")
    profiles = [each.profile for each in answering_models(model)]
    enforced = output.strict and not output.recursive and all(p.get("supports_json_schema_output") for p in profiles)
    # On many hosts a response format leaves the model no way to call a tool.
    if enforced and not request.tools:
        given.output_mode = "native"
        return given
    # pydantic-ai chooses by the model: mostly a tool that takes the answer, or else a format or the prompt.
    given.output_mode = "auto"
    given.output_tools = [
        ToolDefinition(
            name=output_tool(request),
            description="Give your final answer.",
            parameters_json_schema=output.schema,
            kind="output",
        )
    ]
    return given


def output_tool(request: ModelRequest) -> str:
    """A name for the tool that takes the answer, which none of the agent's own tools has."""
    name = "final_result"
    while any(tool.name == name for tool in request.tools):
        name += "_"
    return name
