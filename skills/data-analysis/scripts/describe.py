"""Summarises each column of a delimited file."""
import math
import statistics
from collections import Counter

import table


def describe(cells, args):
    filled = [cell for cell in cells if cell]
    parsed = [table.number(cell, args) for cell in filled]
    numbers = [value for value in parsed if value is not None]
    blanks = f"{len(cells) - len(filled)} blank"
    if len(numbers) * 2 <= len(filled):
        counts = Counter(filled)
        common = ", ".join(f"{cell[:40]!r} ({count})" for cell, count in counts.most_common(5))
        return f"text, {blanks}, {len(counts)} distinct; commonest: {common}"
    figures = {"min": min, "median": statistics.median, "mean": statistics.fmean, "max": max, "sum": math.fsum}
    summary = ", ".join(f"{name} {figure(numbers):.12g}" for name, figure in figures.items())
    others = [cell for cell, value in zip(filled, parsed) if value is None]
    left_out = f"; {len(others)} left out as not numbers, such as {others[0][:40]!r}" if others else ""
    return f"number, {blanks}; {summary}{left_out}"


def main():
    args = table.parser(__doc__).parse_args()
    header, rows = table.read(args)
    print(f"{len(rows)} rows, {len(rows) - len(set(map(tuple, rows)))} repeated")
    for name, cells in zip(header, zip(*rows)):
        print(f"{name}: {describe(cells, args)}")


if __name__ == "__main__":
    main()
