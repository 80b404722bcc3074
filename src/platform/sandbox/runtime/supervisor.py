"""The first process of a sandbox. It starts commands for the host and carries their streams.

It speaks one JSON object a line on its standard streams. A command, or a connection to a port that
the host serves, is a channel. Each side sends one chunk of a channel and then waits for its "ack", so a slow
reader holds up no other channel and nothing is buffered without bound.
"""

import binascii
import ctypes
import json
import os
import resource
import select
import signal
import socket
import sys
import time

sys.dont_write_bytecode = True
sys.path.insert(0, os.path.dirname(__file__))
import usage  # noqa: E402

CHUNK_BYTES = 64 * 1024
CHECK_EVERY_S = 0.1
MAX_CONNECTIONS = 256
PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 4, 36

prctl = getattr(ctypes.CDLL(None), "prctl", lambda *_: 0)


def send(op, **fields):
    sys.stdout.write(json.dumps({"op": op, **fields}) + "\n")
    sys.stdout.flush()


class Channel:
    def __init__(self, id, source, sink, connection=None):
        self.id, self.source, self.sink, self.connection = id, source, sink, connection
        self.unwritten = b""
        self.awaits_ack = False
        for fd in {source, sink} - {None}:
            os.set_blocking(fd, False)

    def read(self):
        try:
            data = os.read(self.source, CHUNK_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self.awaits_ack = True
            send("data", id=self.id, data=binascii.b2a_base64(data, newline=False).decode())
        else:
            send("end", id=self.id)
            self.close_source()

    def write(self):
        try:
            self.unwritten = self.unwritten[os.write(self.sink, self.unwritten) :]
        except BlockingIOError:
            return
        except (OSError, TypeError):
            self.unwritten = b""
        if not self.unwritten:
            send("ack", id=self.id)

    def close_source(self):
        if self.source is not None and not self.connection:
            os.close(self.source)
        self.source = None

    def close_sink(self):
        if self.sink is not None:
            try:
                self.connection.shutdown(socket.SHUT_WR) if self.connection else os.close(self.sink)
            except OSError:
                pass
        self.sink = None

    def close(self):
        self.close_source()
        self.close_sink()
        if self.connection:
            self.connection.close()


class Supervisor:
    def __init__(self):
        self.channels = {}
        self.commands = {}  # the channel's id, by pid
        self.stopped_for = {}  # the limit that was passed, by pid
        self.listeners = {}  # the socket, by the host's id for it
        self.limits = self.disk = None
        self.connections = 0
        self.checked_at = 0.0

    def run(self):
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # The kernel shields a first process only from signals that it has no handler for.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        partial = b""
        while True:
            sources = {c.source: c for c in self.channels.values() if c.source is not None and not c.awaits_ack}
            sinks = {c.sink: c for c in self.channels.values() if c.unwritten and c.sink is not None}
            accepting = self.listeners.values() if len(self.channels) < MAX_CONNECTIONS else []
            timeout = CHECK_EVERY_S if self.commands else None
            readable, writable, _ = select.select([0, woken, *accepting, *sources], list(sinks), [], timeout)
            for fd in writable:
                sinks[fd].write()
            for fd in sources.keys() & readable:
                sources[fd].read()
            for id, listener in self.listeners.items():
                if listener in readable:
                    self.accept(id)
            if woken in readable:
                os.read(woken, 4096)
                self.reap()
            if 0 in readable:
                data = os.read(0, 4 * CHUNK_BYTES)
                if not data:
                    return
                *lines, partial = (partial + data).split(b"\n")
                for line in lines:
                    self.obey(json.loads(line))
            if self.commands and time.monotonic() - self.checked_at >= CHECK_EVERY_S:
                self.check_limits()

    def obey(self, message):
        op, channel = message["op"], self.channels.get(message.get("id"))
        if op == "configure":
            self.configure(message)
        elif op == "ping":
            send("pong")
        elif op == "spawn":
            self.spawn(message)
        elif op == "listen":
            send("listening", id=message["id"], port=self.listen(message["id"]))
        elif op == "unlisten":
            self.listeners.pop(message["id"]).close()
        elif op == "kill":
            for pid in [pid for pid, id in self.commands.items() if id == message["id"]]:
                kill_group(pid)
        elif channel is None:
            pass
        elif op == "data":
            channel.unwritten = binascii.a2b_base64(message["data"])
            channel.write()
        elif op == "ack":
            channel.awaits_ack = False
        elif op == "end":
            channel.close_sink()
        elif op == "close":
            self.channels.pop(channel.id).close()

    def configure(self, message):
        self.limits = message["limits"]
        self.disk = usage.Disk(message["folders"], self.limits["disk"])
        send("ready", proxy_port=self.listen("proxy") if message["proxy"] else None)

    def listen(self, id):
        self.listeners[id] = socket.create_server(("127.0.0.1", 0), backlog=MAX_CONNECTIONS)
        return self.listeners[id].getsockname()[1]

    def accept(self, listener):
        connection, _ = self.listeners[listener].accept()
        self.connections += 1
        id, fd = f"connection-{self.connections}", connection.fileno()
        self.channels[id] = Channel(id, fd, fd, connection)
        send("connect", id=id, listener=listener)

    def spawn(self, message):
        output, their_output = os.pipe()
        their_input, input = os.pipe() if message["stdin"] else (os.open(os.devnull, os.O_RDONLY), None)
        requests, their_requests = socket.socketpair() if message["requests"] else (None, None)
        try:
            pid = os.fork()
        except OSError:
            pid = None
            send("exit", id=message["id"], code=126, limit="processes")
        if pid == 0:
            self.become(message, their_input, their_output, their_requests)
        os.close(their_input)
        os.close(their_output)
        self.channels[message["id"]] = Channel(message["id"], output, input)
        if requests:
            their_requests.close()
            id = message["id"] + "-requests"
            self.channels[id] = Channel(id, requests.fileno(), requests.fileno(), requests)
        if pid:
            self.checked_at = self.checked_at if self.commands else time.monotonic()
            self.commands[pid] = message["id"]

    def become(self, message, input, output, requests):
        try:
            for theirs, fd in ((0, input), (1, output), (2, output)):
                os.dup2(fd, theirs)
            if requests:
                # Otherwise a signal would be written to the pipe that this may replace.
                signal.set_wakeup_fd(-1)
                os.dup2(requests.fileno(), 3)
                os.set_inheritable(3, True)
            os.setsid()
            # Its orphans stay its own while it lives, so whatever reaches us is a leftover.
            prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(ignored, signal.SIG_DFL)
            lower(resource.RLIMIT_CORE, 0)
            lower(resource.RLIMIT_FSIZE, self.limits["disk"])
            if self.limits["threads"]:
                lower(resource.RLIMIT_NPROC, self.limits["threads"])
            os.chdir(message["cwd"])
            os.execvpe(message["argv"][0], message["argv"], message["env"])
        except BaseException as error:
            os.write(2, f"{message['argv'][0]}: {error}\n".encode(errors="replace"))
        finally:
            os._exit(127)

    def reap(self):
        ended = []
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                break
            if pid == 0:
                break
            if pid in self.commands:
                ended.append((pid, self.commands.pop(pid), status))
        for pid, _, _ in ended:
            kill_group(pid)
        # Before the exit is reported, so that nothing writes to the workspace as it is snapshotted.
        self.kill_leftovers()
        for pid, id, status in ended:
            code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            limit = self.stopped_for.pop(pid, "disk" if code == 128 + signal.SIGXFSZ else None)
            send("exit", id=id, code=code, limit=limit)

    def kill_leftovers(self):
        if os.getpid() == 1 and not self.commands:
            # One call, which no fork can outrun.
            kill(-1)
        for _ in range(1000):
            leftovers = [p for root, family in usage.families().items() if root not in self.commands for p in family]
            if not leftovers:
                return
            for process in leftovers:
                kill(process.pid)
            time.sleep(0.001)

    def check_limits(self):
        families = {root: family for root, family in usage.families().items() if root in self.commands}

        def memory(is_exact):
            return {root: sum(process.memory(is_exact) for process in family) for root, family in families.items()}

        measures = {"processes": {root: len(family) for root, family in families.items()}}
        if sum(memory(is_exact=False).values()) > self.limits["memory"]:
            measures["memory"] = memory(is_exact=True)
        for limit, used in measures.items():
            if sum(used.values()) > self.limits[limit]:
                self.stop(max(used, key=used.get), limit)
        if self.disk.is_over():
            for pid in self.commands:
                self.stop(pid, "disk")
        self.checked_at = time.monotonic()

    def stop(self, pid, limit):
        self.stopped_for[pid] = limit
        kill_group(pid)


def lower(limit, value):
    hard = resource.getrlimit(limit)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(limit, (value, value))


def kill(pid):
    try:
        os.kill(pid, signal.SIGKILL)
    except OSError:
        pass


def kill_group(pid):
    kill(-pid)
    # It has no group of its own until it has called setsid.
    if pid in supervisor.commands:
        kill(pid)


# Commands run as the same user, and must not be able to trace us or take our streams.
prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
supervisor = Supervisor()
try:
    send("started")
    supervisor.run()
finally:
    for pid in supervisor.commands:
        kill_group(pid)
    supervisor.commands.clear()
    supervisor.kill_leftovers()
