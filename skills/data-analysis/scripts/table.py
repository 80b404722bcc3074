"""Reads a delimited file for the other scripts."""
import argparse
import csv
import math
import re
import sys


def parser(description):
    result = argparse.ArgumentParser(description=description)
    result.add_argument("file")
    result.add_argument("--delimiter", help="default: the commonest of , ; tab and | in the header")
    result.add_argument("--encoding", default="utf-8-sig")
    result.add_argument("--skip", type=int, default=0, help="lines above the header")
    result.add_argument("--decimal-comma", action="store_true", help="numbers look like 1.234,5")
    return result


def read(args):
    """The header, and the rows that are not blank."""
    try:
        with open(args.file, newline="", encoding=args.encoding) as file:
            lines = file.readlines()[args.skip:]
    except UnicodeError:
        sys.exit(f"{args.file} is not {args.encoding}. Try --encoding cp1252 or utf-16.")
    except LookupError:
        sys.exit(f"--encoding: there is no encoding named {args.encoding}.")
    except OSError as error:
        sys.exit(f"{args.file}: {error.strerror}")
    if any("\0" in line for line in lines):
        sys.exit(f"{args.file} has NUL bytes, so it is not {args.encoding} text. Try --encoding utf-16-le.")
    first = next((line for line in lines if line.strip()), "")
    reader = csv.reader(lines, delimiter=args.delimiter or max(",;\t|", key=first.count))
    rows = []
    for row in reader:
        cells = [cell.strip() for cell in row]
        if not any(cells):
            continue
        width = len(rows[0]) if rows else len(cells)
        if any(cells[width:]):
            sys.exit(f"Line {reader.line_num + args.skip} has more cells than the header. Try --skip or --delimiter.")
        rows.append((cells + [""] * width)[:width])
    if len(rows) < 2:
        sys.exit(f"{args.file} has no rows under a header.")
    return rows[0], rows[1:]


def number(text, args):
    """None for anything else. "1,234" is not guessed at: it may be either of two numbers."""
    if args.decimal_comma:
        # Dots may only part thousands, or the date 01.02.2025 would be a number.
        if "." in text and not re.fullmatch(r"[+-]?\d{1,3}(\.\d{3})+(,\d*)?", text):
            return None
        text = text.replace(".", "").replace(",", ".")
    try:
        value = float(text)
    except ValueError:
        return None
    return value if math.isfinite(value) else None
