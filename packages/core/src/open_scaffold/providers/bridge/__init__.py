"""The bridge to pydantic-ai's models, and the hosts that are reached through it.

`provider` and `clouds` load no SDK, so that asking what is ready stays quick. The other modules import pydantic-ai,
and are first loaded on a thread.
"""
