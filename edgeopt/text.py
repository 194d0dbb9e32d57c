"""Names come from users' files, and are shown as text, never obeyed."""

from collections.abc import Iterable


def printable(text: object) -> str:
    """With control characters spelled out, so that a name cannot move a cursor or hide text."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def listed(things: Iterable[object], most: int = 4) -> str:
    """For a message: `a, b, c, d and 7 more`."""
    names = list(map(str, things))
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def on_one_line(name: str) -> str:
    """Names go to terminals, and to files with a line for each."""
    return "".join(each if each.isprintable() else " " for each in name).strip()


def as_lines(names: Iterable[str]) -> bytes:
    return "".join(f"{on_one_line(name)}\n" for name in names).encode()
