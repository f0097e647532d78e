"""Tools for testing workflows, and the contract suites for stores and buses.

The public names are listed in `__init__.pyi`. Every pytest run loads the plugin, and so this package. Only those that
use the runtime pay for importing it.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
