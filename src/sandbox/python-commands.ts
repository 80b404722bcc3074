import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { quote } from 'shell-quote';

/** Within the runtime folder. It comes first on `PATH`. */
export const COMMANDS_FOLDER = 'bin';

const ARGUMENTS = { python: [], python3: [], pip: ['-m', 'pip'], pip3: ['-m', 'pip'] };

/**
 * Makes each usual name for Python and pip mean the sandbox's own interpreter. Debian has no `python`, and
 * a stray `pip` may belong to another Python. They are scripts, since a link would leave its virtualenv.
 */
export async function writePythonCommands(runtime: string, python: string): Promise<void> {
  const folder = join(runtime, COMMANDS_FOLDER);
  await mkdir(folder, { recursive: true });
  await Promise.all(
    Object.entries(ARGUMENTS).map(([name, args]) =>
      writeFile(join(folder, name), `#!/bin/sh\nexec ${quote([python, ...args])} "$@"\n`, { mode: 0o755 }),
    ),
  );
}
