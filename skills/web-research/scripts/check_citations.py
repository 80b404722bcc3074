"""Checks that a report's [n] marks and its sources agree. It does not open the addresses."""
import argparse
import re
import sys

SOURCE = re.compile(r"^[ \t]*(?:[-*] )?\[(\d+)\]:? (.*)$", re.MULTILINE)
CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)


def faults_of(report):
    prose = CODE.sub("", report)
    sources = SOURCE.findall(prose)
    listed = [mark for mark, _ in sources]
    groups = re.findall(r"\[(\d+(?:, ?\d+)*)\]", SOURCE.sub("", prose))
    cited = {mark.strip() for group in groups for mark in group.split(",")}
    if not sources:
        yield "There are no sources. List each as: [1] Title. https://..."
    for mark in sorted(cited.difference(listed), key=int):
        yield f"[{mark}] has no source."
    for index, (mark, line) in enumerate(sources):
        if mark in listed[:index]:
            yield f"[{mark}] is listed twice."
        if mark not in cited:
            yield f"[{mark}] is never cited."
        if not re.search(r"https?://\S", line):
            yield f"[{mark}] has no address."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=argparse.FileType(encoding="utf-8-sig"))
    file = parser.parse_args().report
    try:
        faults = list(faults_of(file.read()))
    except UnicodeError:
        sys.exit(f"{file.name} is not valid UTF-8 text. Save it as UTF-8.")
    print("\n".join(faults) or "The marks and the sources agree.")
    sys.exit(1 if faults else 0)
