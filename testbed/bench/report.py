"""Markdown tables, and the one chart."""

import math
from html import escape


def table(title, header, rows):
    print(f"\n### {title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def target(text, is_met):
    print(f"- {'Met' if is_met else 'MISSED'}: {text}", flush=True)


def chart(rows, limit):
    """An SVG of (state, plain, guard) seconds on a log scale. None means that it never started."""
    left, width, colours = 270, 400, ("#8c959f", "#e46e2e")

    def x(seconds):
        return left + width * math.log(max(seconds, 0.1) / 0.1) / math.log(limit / 0.1)

    def text(at_x, at_y, words, anchor="start", colour="#1f2328"):
        place = f'x="{at_x:.0f}" y="{at_y}" text-anchor="{anchor}" fill="{colour}"'
        return f"<text {place}>{escape(words)}</text>"

    height = 70 + 38 * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 780 {height}" width="780" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="#fff"/>',
        text(10, 20, "Seconds to a running server (log scale)"),
        text(left, 20, "■ plain KubeSpawner", colour="#656d76"),
        text(left + 150, 20, "■ with the guard", colour=colours[1]),
    ]
    for tick in (0.1, 1, 10, 100):
        parts.append(f'<path d="M{x(tick):.0f} 32V{height - 30}" stroke="#d0d7de"/>')
        parts.append(text(x(tick), height - 14, f"{tick:g}", "middle"))
    for row, (state, *times) in enumerate(rows):
        top = 38 + 38 * row
        parts.append(text(left - 10, top + 18, state, "end"))
        for y, seconds, colour in zip((top, top + 15), times, colours, strict=True):
            end = x(seconds or limit)
            size = f'width="{end - left:.0f}" height="13"'
            parts.append(f'<rect x="{left}" y="{y}" {size} fill="{colour}"/>')
            parts.append(text(end + 5, y + 11, f"{seconds:.1f}" if seconds else "never started"))
    return "\n".join([*parts, "</svg>\n"])
