"""Says which page a public name belongs on.

Each public module has a page. `open_scaffold` is too long for one, so its names are sorted by where they are defined.
"""

from dataclasses import dataclass

from tests.reference.names import source_of


@dataclass(frozen=True)
class Page:
    file: str
    title: str
    summary: str


DEFINITIONS = Page(
    "definitions",
    "Defining workflows",
    "Definitions are immutable, and are checked when they are built: a fault raises `DefinitionError`, with the "
    "nearest valid name. The name comes first, and the settings go by keyword.",
)
RUNNING = Page("running", "Running workflows", "Open a runtime, run a workflow on it, and watch the run.")
SESSIONS = Page("sessions", "Sessions", "Read and steer stored sessions, without their workflow's code.")
STATE = Page("state", "State", "Change state through drafts, and rebuild it from patches.")
VALUES = Page("values", "Values", "Messages, questions, results, usage and graphs.")
ERRORS = Page("errors", "Errors", "Every error is a `ScaffoldError`, and has a `code` that a program can test.")
BACKTESTS = Page("backtests", "Backtests", "Try a change on stored sessions, and compare the results.")
STORES = Page("stores", "Built-in services", "The stores, the bus and the recorder that a runtime uses by default.")

# The first of these words that is in the dotted path of a name's definition decides. Any other name is in RUNNING.
PAGE_BY_WORD = {
    "backtest": BACKTESTS,
    "backtesting": BACKTESTS,
    "definitions": DEFINITIONS,
    "mcp": DEFINITIONS,
    "errors": ERRORS,
    "state": STATE,
    "Sessions": SESSIONS,
    "SessionInfo": SESSIONS,
    "Status": SESSIONS,
    "open_runtime": RUNNING,
    "layers": STORES,
    "domain": VALUES,
}
ORDER = [DEFINITIONS, RUNNING, SESSIONS, STATE, VALUES, ERRORS, BACKTESTS, STORES]

# The pages that teach what a page of the reference only lists, relative to docs/.
GUIDES = {
    "definitions": [
        "getting-started.md",
        "guides/tools.md",
        "guides/human-input.md",
        "guides/subflows.md",
        "guides/schedules.md",
        "reference/state.md",
    ],
    "running": ["guides/durability.md", "guides/observability.md", "guides/deploys.md", "reference/providers.md"],
    "backtests": ["guides/backtests.md"],
    "sessions": ["guides/durability.md", "reference/events.md"],
    "state": ["reference/state.md"],
    "errors": ["guides/error-handling.md"],
    "stores": ["reference/storage.md", "guides/extension.md"],
    "care": ["reference/storage.md"],
    "events": ["reference/events.md"],
    "providers": ["reference/providers.md"],
    "pydantic_ai": ["guides/pydantic-ai.md"],
    "services": ["guides/extension.md"],
    "client": ["reference/http.md"],
    "pilot": ["pilot.md"],
    "server": ["reference/http.md", "guides/deployment.md"],
    "temporal": ["guides/deployment.md"],
    "testing": ["guides/testing.md", "guides/extension.md"],
}


def page_of(name):
    if (module := name.also_in[-1] if name.also_in else name.module) != "open_scaffold":
        summary = source_of(module).docstring.value.partition("\n\n")[0]
        return Page(module.removeprefix("open_scaffold")[1:], f"`{module}`", summary)
    words = name.source.path.split(".")
    return next((page for word, page in PAGE_BY_WORD.items() if word in words), RUNNING)
