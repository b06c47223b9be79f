"""Rates as an SVG of grouped bars, on a logarithmic scale."""

import math
from html import escape

_COLOURS = "#8c8c8c", "#0072b2", "#e69f00"  # told apart with any colour vision
_LEFT, _WIDTH, _TOP, _BAR, _GAP = 200, 520, 64, 14, 12


def bars(title, series, rows):
    """`rows` has, for each label, a rate for each of the first few series."""
    rates = [rate for row in rows.values() for rate in row]
    low, high = math.floor(math.log10(min(rates))), math.ceil(math.log10(max(rates)))

    def x_of(rate):
        return _LEFT + _WIDTH * (math.log10(rate) - low) / max(1, high - low)

    bottom = _TOP + sum(len(row) * _BAR + _GAP for row in rows.values())
    parts = [_text(16, 22, f"{title} (logarithmic)", 'font-size="15" font-weight="bold"')]
    for index, name in enumerate(series):
        x = _LEFT + 185 * index
        parts += _box(x, 36, 12, _COLOURS[index]), _text(x + 17, 46, name)
    for power in range(low, high + 1):
        x = x_of(10**power)
        parts.append(f'<path d="M{x:.0f} {_TOP - 6}V{bottom}" stroke="#ddd"/>')
        parts.append(_text(x, bottom + 14, f"{10**power:,}", 'text-anchor="middle"'))
    y = _TOP
    for label, row in rows.items():
        parts.append(_text(_LEFT - 8, y + len(row) * _BAR / 2 + 3, label, 'text-anchor="end"'))
        for rate, colour in zip(row, _COLOURS, strict=False):
            parts.append(_box(_LEFT, y, x_of(rate) - _LEFT, colour))
            parts.append(_text(x_of(rate) + 4, y + 10, f"{rate:.{int(rate < 100)}f}"))
            y += _BAR
        y += _GAP
    size = f'width="{_LEFT + _WIDTH + 60}" height="{bottom + 26}"'
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([start, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def _box(x, y, width, colour):
    return f'<rect x="{x}" y="{y}" width="{width:.0f}" height="{_BAR - 2}" fill="{colour}"/>'


def _text(x, y, text, style=""):
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'
