"""The links of a turn's chain that play a recorded reply, and record a new one."""

from __future__ import annotations

import logging
from typing import Literal, get_args

import attrs

from open_scaffold.domain.errors import ConfigError, describe, suggest
from open_scaffold.domain.messages import ModelRequest, Reply
from open_scaffold.engine.machine.histories import KnownHistory
from open_scaffold.engine.models.ignored_text import IgnoredText
from open_scaffold.engine.models.replies import normalised
from open_scaffold.engine.models.request_keys import key_and_size, not_recorded
from open_scaffold.engine.models.turns import Send, Turn
from open_scaffold.services.recorder import AFTER_ALL, ProviderRecorder, Recording
from open_scaffold.services.results import unwrap

Mode = Literal["live", "playback", "auto"]
"""Whether a runtime calls its models.

`live` calls them and records their replies. `playback` only plays recordings. `auto` plays a recording where there is
one, and otherwise calls the model.
"""

logger = logging.getLogger("open_scaffold.models")


def check_mode(mode: str) -> None:
    if mode not in get_args(Mode):
        raise ConfigError(f"There is no mode {mode!r}. {suggest(mode, get_args(Mode))}")


@attrs.frozen
class Recordings:
    recorder: ProviderRecorder
    mode: Mode = attrs.field(validator=lambda _, __, mode: check_mode(mode))
    ignored: IgnoredText
    records: bool = True

    def key_of(self, request: ModelRequest, known: KnownHistory | None = None) -> str:
        return self._as_recorded(request, known or KnownHistory())[1]

    def _as_recorded(self, request: ModelRequest, known: KnownHistory) -> tuple[ModelRequest, str, int]:
        """With its key, and the size of the request as it is sent."""
        masked = self.ignored.masked(request, known.masked)
        key, size = key_and_size(request, known.sent)
        return masked, key if masked is request else key_and_size(masked, known.recorded)[0], size

    async def play(self, send: Send, turn: Turn) -> Reply:
        turn.recorded_as, turn.key, turn.size = self._as_recorded(turn.request, turn.known)
        if self.mode == "live":
            return await send(turn)
        nth = await turn.occurrence(turn.key)
        recorded = unwrap(await self.recorder.load(turn.key))
        if nth < len(recorded):
            await turn.admit()
            reply = normalised(recorded[nth].reply, turn.key)
            for piece in recorded[nth].activity:
                turn.stream(piece)
            turn.stream.finish(reply.output)
            return reply
        if self.mode == "playback":
            raise await not_recorded(self.recorder, turn.recorded_as, turn.key, replies=len(recorded))
        if recorded and recorded[0].take != turn.take:
            turn.take, turn.order = recorded[0].take, (AFTER_ALL, nth)
        return await send(turn)

    async def record(self, send: Send, turn: Turn) -> Reply:
        reply = await send(turn)
        guest = "" if turn.take == turn.session_id else turn.session_id
        recording = Recording(turn.key, turn.take, turn.order, reply, turn.stream.finish(reply.output), guest)
        if not self.records:
            return reply
        try:
            unwrap(await self.recorder.save(turn.recorded_as, recording))
        except Exception as error:  # The reply is paid for, so no fault of the recorder may lose it.
            logger.warning("The reply to agent %r was not recorded: %s", turn.request.agent, describe(error))
        return reply
