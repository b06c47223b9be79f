"""The parts of a page. It is built as a tree, so that no name in it can become markup."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from moorage_cli import output

_MOST_OPEN = 5  # cases; the others are folded away
_MOST_LISTED = 500


class Bar(NamedTuple):
    """One row of a chart."""

    name: str
    parts: Mapping[str, float]  # by the style sheet's class for the colour of each
    amount: str  # the same in words


def tag(name: str, *children: Element | str, style: str = "") -> Element:
    """Return an element with some children, of which strings are text. `style` is its class."""
    element = Element(name, {"class": style} if style else {})
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + output.printable(child)
        else:
            element.text = (element.text or "") + output.printable(child)
    return element


def figure(number: int, meaning: str) -> Element:
    """Return a number that stands out, above what it means."""
    return tag("div", tag("strong", f"{number:,}"), tag("span", meaning), style="figure")


def chart(bars: Sequence[Bar]) -> Element:
    """Return horizontal bars on one scale, each between its name and its amount."""
    longest = max((sum(bar.parts.values()) for bar in bars), default=0)
    cells = []
    for name, parts, amount in bars:
        drawn = tag("div", style="bar")
        for colour, size in parts.items():
            if size > 0:
                width = f"width: {size / longest:.2%}"
                drawn.append(Element("div", {"class": colour, "style": width}))
        cells += [tag("div", name), drawn, tag("div", amount, style="amount")]
    return tag("div", *cells, style="chart")


def legend(meanings: Mapping[str, str]) -> Element:
    """Return what each colour of a chart means."""
    keys = (tag("span", tag("i", style=colour), text) for colour, text in meanings.items())
    return tag("p", *keys, style="legend")


def cases(texts: Sequence[str]) -> Iterable[Element]:
    """Yield a list of the first few of some sentences, and one of the others that unfolds."""
    yield tag("ul", *(tag("li", text) for text in texts[:_MOST_OPEN]))
    if more := list(texts[_MOST_OPEN:_MOST_LISTED]):
        if len(texts) > _MOST_LISTED:
            more.append(f"and {len(texts) - _MOST_LISTED:,} more, which -o json lists")
        items = tag("ul", *(tag("li", text) for text in more))
        yield tag("details", tag("summary", f"{len(texts) - _MOST_OPEN:,} more"), items)
