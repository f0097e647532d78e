"""What every system is given to do.

loop N    one session of N steps, each appending a distinct 1 KB message to the state
many N    N sessions at once, of 20 such steps each
fanout N  one session with N items side by side, one message each
chat N    one session of N model turns; each is sent the whole history, and answers at once with 1 KB
"""

import base64
import random

STEPS_EACH = 20
OPENING = [{"role": "user", "content": "begin"}]
_random = random.Random(1)


def message():
    return base64.b64encode(_random.randbytes(768)).decode()


def reply(history):
    """The chat's model costs nothing, so what is timed is the runtime."""
    assert history
    return {"role": "assistant", "content": message()}


def on_postgres(database):
    return database.startswith("postgresql://")
