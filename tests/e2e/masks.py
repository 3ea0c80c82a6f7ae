"""The masking rules for text, as BigQuery's documentation gives them."""

import base64
import hashlib
import re
from collections.abc import Callable


def hashed(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def email(text: str) -> str:
    address = re.fullmatch(r"[^@\s]+(@[^@\s]+)", text)
    return f"XXXXX{address[1]}" if address else hashed(text)


RULES: dict[str, Callable[[str], str]] = {
    "SHA256": hashed,
    "EMAIL": email,
    "LAST_FOUR": lambda text: f"XXXXX{text[-4:]}" if len(text) > 4 else hashed(text),
    "FIRST_FOUR": lambda text: f"{text[:4]}XXXXX" if len(text) > 4 else hashed(text),
}


def masked(rule: str, text: str | None) -> str | None:
    if rule == "DEFAULT":
        return ""
    return None if rule == "NULL" or text is None else RULES[rule](text)
