"""Plays every agent, for any topic. Its findings are placeholders, and it refuses the question about the future."""

import json
import re
from typing import Any

from open_scaffold import ProviderError, Usage
from open_scaffold.providers import ModelRequest, Reply, ToolCall

_QUESTIONS = ("How does {} work?", "What does {} cost?", "What will {} be like in 2100?", "Who uses {} today?")
_OPEN = "## Open questions"


def reply(request: ModelRequest) -> Reply:
    if request.agent == "supervisor":
        return _supervise(request)
    output = _output(request.agent, request.prompt)
    return Reply(output, usage=_usage(request, output))


def _supervise(request: ModelRequest) -> Reply:
    """Start a researcher on every question at once, and then name those that failed."""
    questions = re.findall(r"^Question: (.*)", request.messages[0].text, re.MULTILINE)
    results = [message for message in request.messages if message.role == "tool"]
    if not results:
        calls = [ToolCall("ask_researcher", {"input": question}) for question in questions]
        return Reply(tool_calls=calls, usage=_usage(request, questions))
    gaps = [f"{question} (REFUSED)" for question, result in zip(questions, results, strict=True) if result.is_error]
    return Reply(json.dumps(gaps), usage=_usage(request, gaps))


def _usage(request: ModelRequest, output: Any) -> Usage:
    read = sum(len(message.text) for message in request.messages)
    return Usage(read // 4 + 20, len(json.dumps(output)) // 4)


def _output(agent: str, prompt: str) -> Any:
    def lines(label: str) -> list[str]:
        return re.findall(rf"^{label}: (.*)", prompt, re.MULTILINE)

    match agent:
        case "planner":
            return [question.format(prompt) for question in _QUESTIONS]
        case "researcher" if prompt.endswith("in 2100?"):
            raise ProviderError("REFUSED", "The model would not guess that far ahead.")
        case "researcher":
            return f"A scripted finding on '{prompt}'"
        case "outliner":
            return {"title": f"A look at {lines('Topic')[0]}", "sections": ["How it works", "Costs", "Users"]}
        case "writer":
            parts = [f"# {lines('Title')[0]}", *(f"## {name}\nScripted text." for name in lines("Section"))]
            return "\n\n".join([*parts, "\n".join([_OPEN, *lines("Unanswered")])] if lines("Advice") else parts)
    return {"good": True} if _OPEN in prompt else {"good": False, "advice": "Say what is still unanswered."}
