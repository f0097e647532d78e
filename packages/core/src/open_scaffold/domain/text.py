"""Text is never refused; it is made storable."""


def storable(text: str) -> str:
    """Replace each lone surrogate, which UTF-8 cannot hold, by U+FFFD."""
    if text.isascii():
        return text
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def shortened(text: str, most: int) -> str:
    """Cutting a second time changes nothing."""
    note = f"… [cut from {len(text):,} characters]"
    return text if len(text) <= most else text[: most - len(note)] + note
