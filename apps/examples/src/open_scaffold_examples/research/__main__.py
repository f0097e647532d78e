"""Starts with too small a budget, raises it, and edits the outline. No finished call is paid for twice."""

import anyio

from open_scaffold import Budget, BudgetExceeded, open_runtime, resume, run
from open_scaffold_examples.research import research, runtime_options


async def main() -> None:
    async with open_runtime(":memory:", **runtime_options) as runtime:
        try:
            await run(research, "tidal power", runtime=runtime, session_id="tides", budget=Budget(usd=0.001))
        except BudgetExceeded as error:
            print(f"Stopped: {error}")
        waiting = await resume(research, "tides", runtime=runtime, budget=Budget(usd=0.25))
        print(f"Found {len(waiting.state.findings)} answers. Unanswered: {', '.join(waiting.state.gaps)}")

        outline = waiting.pending[0].data
        print(f"Proposed sections: {', '.join(outline['sections'])}. Adding: Risks.")
        await runtime.sessions.respond("tides", {**outline, "sections": [*outline["sections"], "Risks"]})

        result = await resume(research, "tides", runtime=runtime)
    print(f"\n{result.state.text}\n")
    print(f"{len(result.state.reviews)} drafts, {result.usage.tokens} tokens, ${result.usage.usd:.4f}")


if __name__ == "__main__":
    anyio.run(main)
