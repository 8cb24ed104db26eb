"""Building HTML so that text is escaped unless it came from `tag`."""

import html
from collections.abc import Iterable, Sequence

_WITHOUT_END_TAG = ("img", "meta")


class Markup(str):
    """HTML that is safe to insert as it is."""


def tag(element: str, /, *children: str | Iterable[str], **attributes: object) -> Markup:
    """An element. In attribute names, `class_` gives class and `aria_label` gives aria-label.

    >>> print(tag("p", "a < b", tag("b", "!"), class_="note"))
    <p class="note">a &lt; b<b>!</b></p>
    """
    written = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for name, value in attributes.items()
    )
    end = "" if element in _WITHOUT_END_TAG else f"</{element}>"
    return Markup(f"<{element}{written}>{join(*children)}{end}")


def join(*children: str | Iterable[str]) -> Markup:
    pieces = [
        piece for child in children for piece in ([child] if isinstance(child, str) else child)
    ]
    return Markup("".join(p if isinstance(p, Markup) else html.escape(p) for p in pieces))


def table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], *, kind: str = "numbers"
) -> Markup:
    """A table whose first cell names each row. Nothing at all if there are no rows."""
    body = [tag("tr", tag("th", row[0]), (tag("td", cell) for cell in row[1:])) for row in rows]
    if not body:
        return Markup()
    head = tag("thead", tag("tr", (tag("th", heading) for heading in headings)))
    return tag("div", tag("table", head, tag("tbody", body), class_=kind), class_="scrolls")


def section(title: str, intro: str, *content: str, level: str = "h2") -> Markup:
    """A titled part of the page. Nothing at all if it has no content."""
    if not any(content):
        return Markup()
    return join(tag(level, title), tag("p", intro) if intro else "", content, "\n")


def folded(title: str, content: Markup) -> Markup:
    return tag("details", tag("summary", title), content) if content else Markup()
