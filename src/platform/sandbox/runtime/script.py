"""Runs the code on standard input as a script in the working directory.

It is given a file, because tracebacks and multiprocessing need to read the script again.
"""

import os
import sys

# In a folder of its own, which Python searches first for modules.
folder = os.path.join(os.environ["TMPDIR"], ".script")
os.makedirs(folder, exist_ok=True)
path = os.path.join(folder, "__main__.py")
with open(path, "wb") as file:
    file.write(sys.stdin.buffer.read())
library = os.path.join(os.path.dirname(__file__), "library")
variables = {
    # A script may be run again, and must then go through its sets in the same order.
    "PYTHONHASHSEED": "0",
    **os.environ,
    "PYTHONPATH": os.pathsep.join(filter(None, [library, os.getcwd(), os.environ.get("PYTHONPATH")])),
    "PERDURE_SCRIPT_PID": str(os.getpid()),
}
os.execve(sys.executable, [sys.executable, path], variables)
