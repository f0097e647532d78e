"""Backtests: stored sessions, run again under today's code with their logs standing in for the world.

Theory of operation
-------------------
A trial is an ordinary session, run by the ordinary interpreter on `Resources` of its own. Those differ in four ways:

- A model turn first looks for its request among the baseline's (`work.py`).
- So does each step and tool. One that the baseline has no result for runs only with leave (`work.py`).
- A guide gives the answers, signals and messages that would have come through the inbox (`guide.py`).
- The clock leaps over every wait.

What they look in is `memory.py`: the baseline's results, keyed by what was asked. Order plays no part there, so a
result is found also after the trial has gone another way.

Whatever a trial does beyond that is logged in it as `workflow:departed`, and how it ended is its own last event. So the
report (`comparing.py`, `reports.py`) is read from logs alone, and a backtest that was killed just resumes its trials.
"""
