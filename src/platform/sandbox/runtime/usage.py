"""What a sandbox is using. It is sampled, since an unprivileged process cannot count on cgroups."""

import os


class Process:
    def __init__(self, pid):
        with open(f"/proc/{pid}/stat", "rb") as file:
            state, parent = file.read().rpartition(b") ")[2].split()[:2]
        self.pid, self.parent, self.is_dead = pid, int(parent), state == b"Z"

    def memory(self, is_exact):
        """Leaves out mapped files. Only the exact figure, which is slow, shares out the pages that forks have in common."""
        sources = [("smaps_rollup", (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:"))] if is_exact else []
        for name, fields in sources + [("status", (b"RssAnon:", b"RssShmem:", b"VmSwap:"))]:
            try:
                with open(f"/proc/{self.pid}/{name}", "rb") as file:
                    return sum(int(line.split()[1]) for line in file if line.startswith(fields)) * 1024
            except OSError:
                continue
        return 0


def families():
    """Each of our children's pids, with the live processes from it down. Empty where there is no /proc."""
    children = {}
    for name in os.listdir("/proc") if os.path.isdir("/proc/self") else []:
        try:
            process = Process(int(name))
        except (OSError, ValueError):
            continue
        children.setdefault(process.parent, []).append(process)

    def family_of(root):
        family = [root]
        for process in family:
            family.extend(children.pop(process.pid, []))
        return [process for process in family if not process.is_dead]

    return {root.pid: family_of(root) for root in children.pop(os.getpid(), [])}


class Disk:
    """Walks the folders only after the file system has lost enough space for the answer to have changed."""

    def __init__(self, folders, limit):
        self.folders, self.limit = folders, limit
        self.used = None
        self.free = self.free_now()

    def free_now(self):
        stats = os.statvfs(self.folders[0])
        return stats.f_bavail * stats.f_frsize

    def is_over(self):
        free = self.free_now()
        self.free = max(self.free, free)
        if self.free - free < self.limit / 16:
            return False
        before, self.used, self.free = self.used or 0, self.measure(), free
        # A command that only deletes must be able to run.
        return self.used > max(self.limit, before)

    def measure(self):
        used, unvisited = 0, list(self.folders)
        while unvisited:
            try:
                for entry in os.scandir(unvisited.pop()):
                    used += entry.stat(follow_symlinks=False).st_blocks * 512
                    if entry.is_dir(follow_symlinks=False):
                        unvisited.append(entry.path)
            except OSError:
                continue
        return used
