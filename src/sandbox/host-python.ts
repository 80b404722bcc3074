import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import which from 'which';
import { z } from 'zod';

export const SYSTEM_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';

const ASK =
  'import json, sys; print(json.dumps({"executable": sys.executable, "prefixes": [sys.prefix, sys.base_prefix]}))';
const HostPython = z.object({ executable: z.string(), prefixes: z.array(z.string()) });
export type HostPython = z.infer<typeof HostPython>;

/** Where the interpreter or virtualenv in `setting` lives. The default is the system's. */
export async function findPython(setting: string | undefined, env: NodeJS.ProcessEnv): Promise<HostPython> {
  const inVirtualenv = setting && join(setting, 'bin', 'python');
  const name = inVirtualenv && existsSync(inVirtualenv) ? inVirtualenv : (setting ?? 'python3');
  const program = await which(name, {
    path: setting ? env.PATH : `${SYSTEM_PATH}:${env.PATH}`,
    nothrow: true,
  });
  if (!program)
    throw new Error(`Python was not found (${name}). Install Python 3.8 or later, or set sandbox.python`);
  const { stdout } = await promisify(execFile)(program, ['-I', '-c', ASK], {
    env: { PATH: env.PATH, HOME: env.HOME },
  });
  return HostPython.parse(JSON.parse(stdout));
}
