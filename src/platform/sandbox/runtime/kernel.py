"""A notebook's kernel: runs cells in one namespace.

A cell comes as a line of JSON on standard input. What it prints goes to standard output as it is,
followed by JSON with its value, its error and its figures. That is sent in lines that start with the
cell's mark, each short enough to be written whole though a thread is printing, and then an empty one.
"""

import ast
import base64
import importlib
import io
import json
import linecache
import os
import select
import signal
import site
import sys
import traceback
import types
import warnings

MAX_FIGURES = 10


def run(code, name, namespace):
    linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
    module = ast.parse(code, name)
    last = module.body.pop() if module.body and isinstance(module.body[-1], ast.Expr) else None
    exec(compile(module, name, "exec"), namespace)
    value = eval(compile(ast.Expression(last.value), name, "eval"), namespace) if last else None
    return None if value is None else repr(value)[:100_000]


def describe(error):
    frames = error.__traceback__
    while frames and not frames.tb_frame.f_code.co_filename.startswith("<cell"):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    return {"name": type(error).__name__, "message": str(error)[:10_000], "traceback": text[-100_000:]}


def take_figures():
    pyplot = sys.modules.get("matplotlib.pyplot")
    if not pyplot:
        return []
    try:
        images = [io.BytesIO() for _ in pyplot.get_fignums()[:MAX_FIGURES]]
        for number, image in zip(pyplot.get_fignums(), images):
            pyplot.figure(number).savefig(image, format="png", bbox_inches="tight")
        return [base64.b64encode(image.getvalue()).decode() for image in images]
    finally:
        pyplot.close("all")


def time_out(*_):
    raise KeyboardInterrupt("the cell ran out of time")


def serve():
    # Kept apart from the standard streams, which a cell may read, close or replace.
    cells, replies = os.fdopen(os.dup(0)), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.path[0] = os.getcwd()
    # Pickle finds a cell's classes through this module.
    main = types.ModuleType("__main__")
    kernel, sys.modules["__main__"] = sys.modules["__main__"], main  # noqa: F841
    warnings.filterwarnings("ignore", message=".*(non-GUI backend|non-interactive).*")

    for line in cells:
        cell = json.loads(line)
        reply = {"value": None, "error": None, "figures": []}
        # Packages may have been installed since the last cell.
        if site.ENABLE_USER_SITE:
            site.addsitedir(site.getusersitepackages())
        importlib.invalidate_caches()
        try:
            signal.signal(signal.SIGALRM, time_out)
            signal.setitimer(signal.ITIMER_REAL, cell["timeout_s"])
            try:
                reply["value"] = run(cell["code"], f"<cell {cell['number']}>", vars(main))
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
                reply["figures"] = take_figures()
        except BaseException as error:
            reply["error"] = describe(error)
        text, size = json.dumps(reply), select.PIPE_BUF - len(cell["mark"]) - 1
        for piece in [text[at : at + size] for at in range(0, len(text), size)] + [""]:
            os.write(replies, f"{cell['mark']}{piece}\n".encode())


serve()
