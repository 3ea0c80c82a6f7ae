"""Marks in a query's text, which say where the dialects differ and which parts a shrinker may replace.

`⟦kind¦text⟧` is a part that any other of its kind can stand in for, and `⟪ours‖theirs⟫` is text for each server.
What makes an answer definite, such as the keys of a total order, is left without a mark and so is never shrunk.
"""

import re
from collections.abc import Callable, Iterator

from generated.values import Type

OPTIONAL = "optional"
QUERY = "query"
CONDITION = "condition"
# Follows an ORDER BY that fixes the order of the whole statement's rows.
SORTED = "⟪‖⟫"

STAND_INS = {OPTIONAL: [""], QUERY: [], CONDITION: ["true"]} | {of.name: [of.literal(of.values[0])] for of in Type}
MARK = re.compile(r"⟦(\w+)¦|⟧")
DIALECT = re.compile(r"⟪(.*?)‖(.*?)⟫")


def mark(kind: str, text: str) -> str:
    return f"⟦{kind}¦{text}⟧"


def optional(text: str) -> str:
    return mark(OPTIONAL, text)


def listed(items: list[str]) -> str:
    """A list with commas, of which all but the first item can go."""
    return items[0] + "".join(optional(f", {item}") for item in items[1:])


def dialect(ours: str, theirs: str) -> str:
    return f"⟪{ours}‖{theirs}⟫"


def for_viewmill(text: str) -> str:
    return DIALECT.sub(r"\1", MARK.sub("", text))


def for_postgres(text: str) -> str:
    return DIALECT.sub(r"\2", MARK.sub("", text))


def parts(text: str) -> list[tuple[str, str]]:
    """The kind and the text of each distinct marked part, the longest first."""
    found = {}
    opened = []
    for match in MARK.finditer(text):
        if match[1]:
            opened.append(match)
        else:
            start = opened.pop()
            found[text[start.start() : match.end()]] = start[1]
    return [(found[part], part) for part in sorted(found, key=len, reverse=True)]


def simpler(text: str) -> Iterator[tuple[tuple[str, str], str]]:
    """Shorter texts, each with the edit that gives it. A part changes everywhere at once, as a group's key must."""
    for kind, part in parts(text):
        others = list(STAND_INS[kind])
        # A query inside another has columns that its reader relies on.
        if kind != OPTIONAL and (kind != QUERY or part == text):
            others += [inner for of, inner in parts(part)[1:] if of == kind]
        for other in others:
            if len(for_viewmill(other)) < len(for_viewmill(part)):
                yield (part, other), text.replace(part, other)


def shrink(text: str, still_fails: Callable[[str], bool], attempts: int) -> str:
    """Each edit is tried once, and all are tried again if that got anywhere."""
    tried = set()
    at_last_pass = text
    while attempts > 0:
        edit, shorter = next(((edit, shorter) for edit, shorter in simpler(text) if edit not in tried), (None, text))
        if edit is None:
            if text == at_last_pass:
                break
            at_last_pass = text
            tried.clear()
            continue
        tried.add(edit)
        attempts -= 1
        if still_fails(shorter):
            text = shorter
    return text
