"""Keep a server's key or password out of messages."""

import re
from collections.abc import Iterable
from urllib.parse import quote


def _character_pattern(character: str) -> str:
    """A pattern for one character, as it is or as JSON, a URL or HTML would escape it."""
    if character.isascii() and character.isalnum():
        return character
    spellings = [
        r"(?:\\+u[0-9a-f]{4}){1,2}",  # \u0026 in JSON
        re.escape(quote(character, safe="")),  # %26 in a URL
        r"&#?\w+;",  # &amp; in HTML
        r"\\*" + re.escape(character),  # plain, or \" in JSON
    ]
    return f"(?:{'|'.join(spellings)})"


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """Replace each secret with dots. Servers quote what they were sent, often escaped."""
    for secret in secrets:
        pattern = "".join(_character_pattern(character) for character in secret)
        text = re.sub(pattern, "...", text, flags=re.IGNORECASE)
    return text
