"""Calls `Models` as one session would."""

import uuid
from collections import Counter
from datetime import UTC, datetime

import anyio.lowlevel

from open_scaffold import Budget
from open_scaffold.engine.models.models import Models
from open_scaffold.engine.models.replies import Tap
from open_scaffold.engine.models.turns import Turn
from open_scaffold.layers.recording_folder import RecordingFolder
from open_scaffold.providers import FunctionProvider
from open_scaffold.providers.registry import ProviderRegistryLive
from tests.support.model_calls import Heard, request


class LeapingClock:
    """Leaps to the end of each sleep."""

    START = datetime(2030, 1, 1, tzinfo=UTC)

    def __init__(self):
        self.time = self.START

    def now(self):
        return self.time

    async def sleep_until(self, when):
        await anyio.lowlevel.checkpoint()
        self.time = max(self.time, when)

    @property
    def seconds(self):
        return (self.time - self.START).total_seconds()


def models_on(folder, fn=None, *, mode="live", limits=None, prices=None, clock=None, providers=None):
    providers = providers or (dict.fromkeys(["test", "other", "openai", "glm"], FunctionProvider(fn)) if fn else {})
    return Models(
        providers=ProviderRegistryLive(providers),
        recorder=RecordingFolder(folder),
        mode=mode,
        limits=limits or {},
        prices=prices or {},
        clock=clock or LeapingClock(),
    )


class Caller:
    def __init__(self, models):
        self.models = models
        self.take = uuid.uuid4().hex
        self.sent = Counter()
        self.heard = Heard()
        self.calls = 0

    async def admit(self):
        """There is no budget."""

    async def occurrence(self, key):
        self.sent[key] += 1
        return self.sent[key] - 1

    async def __call__(self, prompt="Hello", *, timeout=None, needs_price=False, admit=None, **fields):
        self.calls += 1
        turn = Turn(
            request=request(prompt, **fields),
            stream=Tap(self.heard),
            take=self.take,
            order=(self.calls,),
            occurrence=self.occurrence,
            admit=admit or self.admit,
            timeout=timeout,
            budgets=[Budget(usd=1)] if needs_price else [],
        )
        reply = await self.models.complete(turn)
        self.key = turn.key
        return reply
