"""Open Scaffold: a durable runtime for LLM-agent workflows.

The public names are listed in `__init__.pyi`. Each is imported when it is first used, so a program that only
defines workflows, or only catches errors, does not load the engine.
"""

import logging

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# A failure is raised to the caller and is in the log, so it is not printed too. Other warnings would go unseen.
logging.getLogger("open_scaffold.failures").addHandler(logging.NullHandler())
