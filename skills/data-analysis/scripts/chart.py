"""Draws a bar, line or scatter chart of a delimited file, as SVG."""
import math
import statistics
import sys
from html import escape

import table

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 800, 500, 90, 770, 70, 400
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"]
MAX_LABELS = 25


def ticks(values):
    """Round numbers that span the values."""
    low, high = min(values), max(values)
    if low == high:
        high = low + (abs(low) or 1)
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 7)
    return [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]


def scale(low, high, start, end):
    return lambda value: round(start + (value - low) / (high - low) * (end - start), 1)


def text(x, y, words, anchor="middle", more=""):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {more}>{escape(words)}</text>'


def read_series(args):
    """The labels of x, if it is not numeric, and the points of each column."""
    header, rows = table.read(args)
    for name in [args.x, *args.y]:
        if name not in header:
            sys.exit(f"There is no column {name!r} (known: {', '.join(header)}).")

    def numeric(cell, name):
        value = table.number(cell, args)
        if value is None:
            sys.exit(f"{cell!r} in the column {name!r} is not a number. Clean it, or try --decimal-comma.")
        return value

    xs = [row[header.index(args.x)] for row in rows]
    is_numeric = args.kind == "scatter" or (args.kind == "line" and all(table.number(x, args) is not None for x in xs))
    places = {} if is_numeric else {x: place for place, x in enumerate(dict.fromkeys(xs))}
    series = []
    for name in args.y:
        cells = [(x, row[header.index(name)]) for x, row in zip(xs, rows)]
        points = [(numeric(x, args.x) if is_numeric else places[x], numeric(y, name)) for x, y in cells if y]
        if not points:
            sys.exit(f"The column {name!r} is empty.")
        series.append(points if args.kind == "scatter" else combine(points, args.combine))
    return list(places), series


def combine(points, how):
    groups = {}
    for x, y in points:
        groups.setdefault(x, []).append(y)
    return sorted((x, math.fsum(ys) if how == "sum" else statistics.fmean(ys)) for x, ys in groups.items())


def draw(args, labels, series):
    xs, ys = zip(*(point for points in series for point in points))
    # A bar's length is its value, so that axis must start at zero.
    y_ticks = ticks([*ys, 0] if args.kind == "bar" else ys)
    to_y = scale(y_ticks[0], y_ticks[-1], BOTTOM, TOP)
    if labels:
        to_x = scale(-0.5, len(labels) - 0.5, LEFT, RIGHT)
        x_marks = list(enumerate(labels))[:: math.ceil(len(labels) / MAX_LABELS)]
    else:
        x_marks = [(tick, f"{tick:.10g}") for tick in ticks(xs)]
        to_x = scale(x_marks[0][0], x_marks[-1][0], LEFT, RIGHT)

    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="12">'
    yield f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>'
    yield text(WIDTH / 2, 28, args.title, more='font-size="18"')
    yield text(WIDTH / 2, HEIGHT - 10, args.x)
    for tick in y_ticks:
        yield f'<path d="M{LEFT} {to_y(tick)}H{RIGHT}" stroke="#ddd"/>'
        yield text(LEFT - 8, to_y(tick) + 4, f"{tick:,.10g}", "end")
    for x, label in x_marks:
        yield text(to_x(x), BOTTOM + 16, label[:20], "end", f'transform="rotate(-35 {to_x(x)} {BOTTOM + 16})"')
    for index, (name, points, colour) in enumerate(zip(args.y, series, COLOURS)):
        yield text(LEFT + index * 115, TOP - 16, f"■ {name}", "start", f'fill="{colour}"')
        if args.kind == "line":
            path = " ".join(f"{to_x(x)},{to_y(y)}" for x, y in points)
            yield f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'
        for x, y in points:
            tip = f"<title>{y:.12g}</title>"
            if args.kind == "bar":
                width = (RIGHT - LEFT) / len(labels) * 0.8 / len(series)
                box = f'x="{to_x(x - 0.4) + index * width:.1f}" y="{min(to_y(y), to_y(0))}" width="{width:.2f}"'
                yield f'<rect {box} height="{abs(to_y(y) - to_y(0)):.1f}" fill="{colour}">{tip}</rect>'
            else:
                yield f'<circle cx="{to_x(x)}" cy="{to_y(y)}" r="3" fill="{colour}">{tip}</circle>'
    yield "</svg>"


def main():
    parser = table.parser(__doc__)
    parser.add_argument("--kind", choices=["bar", "line", "scatter"], default="bar")
    parser.add_argument("--x", required=True)
    parser.add_argument("--y", required=True, nargs="+")
    parser.add_argument("--combine", choices=["sum", "mean"], default="sum")
    parser.add_argument("--title", default="")
    parser.add_argument("--out", default="chart.svg")
    args = parser.parse_args()
    if len(args.y) > len(COLOURS):
        parser.error(f"--y takes at most {len(COLOURS)} columns")
    if not args.out.lower().endswith(".svg"):
        parser.error("--out must end in .svg")
    labels, series = read_series(args)
    with open(args.out, "w", encoding="utf-8") as file:
        file.write("\n".join(draw(args, labels, series)))
    print(f"Wrote {args.out}, with {sum(map(len, series))} points.")


if __name__ == "__main__":
    main()
