"""When an agent's older messages are replaced by a summary."""

import attrs

from open_scaffold.domain.arguments import definition
from open_scaffold.domain.definitions.checks import check_count
from open_scaffold.domain.errors import DefinitionError


@definition
@attrs.frozen(kw_only=True)
class Compact:
    """Keeps an agent's requests small, by sending a summary in place of the older messages. State keeps them all."""

    tokens: int | None = None
    """A request larger than this, at four bytes a token, is compacted. So is one that the model finds too long."""
    model: str | None = None
    """The model that writes the summary; by default the agent's own."""
    keep: int = 6
    """How many of the latest messages stay as they are, as far as they fit in half of `tokens`."""

    def __attrs_post_init__(self) -> None:
        if self.tokens is not None:
            check_count("Compact", "tokens", self.tokens)
        if self.keep != 0:
            check_count("Compact", "keep", self.keep)
        if self.model is not None and not (isinstance(self.model, str) and self.model.strip()):
            raise DefinitionError(f"Compact: model must be text such as 'openai:gpt-6.1-terra', not {self.model!r}.")
