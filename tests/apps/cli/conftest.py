from tests.apps.cli.driving import scaffold

__all__ = ["scaffold"]
