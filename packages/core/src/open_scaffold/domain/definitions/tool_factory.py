"""`tool()`: a function, a workflow or an agent, offered to a model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, overload

import attrs
from msgspec.structs import replace

from open_scaffold.domain.arguments import factory
from open_scaffold.domain.definitions.checks import Duration, check_callback, check_instance, optional_seconds
from open_scaffold.domain.definitions.retry import Retry
from open_scaffold.domain.definitions.subagents import subagent_tool
from open_scaffold.domain.definitions.tools import ApprovalRule, Tool, check_approval, checked_name, function_tool
from open_scaffold.domain.definitions.work import Agent
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import DefinitionError

Offered = Callable[..., Any] | Workflow[Any] | Agent[Any]


@overload
def tool(
    fn: Offered,
    *,
    name: str | None = None,
    description: str | None = None,
    approval: ApprovalRule | None = None,
    retry: Retry | None = None,
    timeout: Duration | None = None,
    update: Callable[[Any, Any], object] | None = None,
    final: bool | None = None,
    parameters: Mapping[str, Any] | None = None,
    approval_timeout: Duration | None = None,
    read_only: bool | None = None,
    result: Callable[[Any], Any] | None = None,
) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    approval: ApprovalRule | None = None,
    retry: Retry | None = None,
    timeout: Duration | None = None,
    update: Callable[[Any, Any], object] | None = None,
    final: bool | None = None,
    parameters: Mapping[str, Any] | None = None,
    approval_timeout: Duration | None = None,
    read_only: bool | None = None,
    result: Callable[[Any], Any] | None = None,
) -> Callable[[Offered], Tool]: ...
@factory
def tool(
    fn: Offered | None = None,
    *,
    name: str | None = None,
    description: str | None = None,
    approval: ApprovalRule | None = None,
    retry: Retry | None = None,
    timeout: Duration | None = None,
    update: Callable[[Any, Any], object] | None = None,
    final: bool | None = None,
    parameters: Mapping[str, Any] | None = None,
    approval_timeout: Duration | None = None,
    read_only: bool | None = None,
    result: Callable[[Any], Any] | None = None,
) -> Tool | Callable[[Offered], Tool]:
    """Offer a function, async or sync, to a model; or a workflow or an agent, as a sub-agent. It is also a decorator.

    A sub-agent is a real child session: its approvals surface at the top, its cost counts, and it ends with its parent.
    Its arguments are the fields of the workflow's `input` type, or else one text, `input`.

    Args:
        fn: The function, workflow or agent. A function's signature gives the schema, and its docstring the
            descriptions.
        name: The name that the model sees, in place of the function's own.
        description: The description that the model sees, in place of the docstring's.
        approval: True if a person must approve each call, or a function of some of the arguments, by name, that says
            whether they must.
        retry: A `Retry` for each call.
        timeout: The longest that one attempt at a call may take.
        update: `update(result, draft)` changes the state. Where the agent is its round's only work, it is applied after
            the turn's tools, in call order. Otherwise it waits with the round's other updates.
        final: If the tool succeeds, the agent's call ends after this turn's tools, and the result is its output.
        parameters: A JSON Schema in place of the signature's, for a function that takes `**arguments`.
        approval_timeout: With no answer by then, the call is denied, and the model is told.
        read_only: It changes nothing outside, so a backtest may run it.
        result: For a sub-agent, `result(child_state)` gives what the model is told. By default that is the output of an
            agent or a durable function, and the whole state of any other workflow.
    """

    def build(fn: Offered) -> Tool:
        check_instance("tool()", "description", description, str)
        check_callback("tool()", "result", result, ["child_state"])
        is_subagent = isinstance(fn, Workflow | Agent)
        if (parameters if is_subagent or isinstance(fn, Tool) else None) or (result and not is_subagent):
            raise DefinitionError("tool(): parameters goes with a function, and result with a workflow or an agent.")
        if isinstance(fn, Workflow | Agent):
            built = subagent_tool(fn, name, description, result)
        elif isinstance(fn, Tool):  # What is not given again stays, its approval above all.
            spec = replace(fn.spec, name=checked_name(name or fn.name), description=description or fn.spec.description)
            built = attrs.evolve(fn, spec=spec)
        else:
            built = function_tool(fn, name, description, parameters)
        where = f"Tool {built.name!r}"
        check_instance(where, "retry", retry, Retry)
        check_instance(where, "final", final, bool)
        check_instance(where, "read_only", read_only, bool)
        check_callback(where, "update", update, ["result", "draft"])
        if approval is not None:
            check_approval(where, approval, built.keywords or built.spec.parameters.get("properties", ()))
        given: dict[str, Any] = {
            "approval": approval,
            "retry": retry,
            "timeout": optional_seconds(where, "timeout", timeout),
            "update": update,
            "final": final,
            "approval_timeout": optional_seconds(where, "approval_timeout", approval_timeout),
            "read_only": read_only,
        }
        built = attrs.evolve(built, **{setting: value for setting, value in given.items() if value is not None})
        if built.approval_timeout is not None and built.approval is False:
            raise DefinitionError(f"{where}: approval_timeout needs approval, the question that it limits.")
        return built

    return build if fn is None else build(fn)
