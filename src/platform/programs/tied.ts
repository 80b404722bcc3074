import {
  type ChildProcess,
  type ChildProcessWithoutNullStreams,
  type StdioOptions,
  spawn,
} from 'node:child_process';

type TiedOptions = { env: NodeJS.ProcessEnv; cwd?: string; signal?: AbortSignal; maxFileBytes?: number };

/** This script execs the program, and leaves a watcher that kills its process group when our end of stdin closes. */
const WATCHED = 'exec 3<&0; (read -r _ <&3; kill -s KILL -- -$$) >/dev/null 2>&1 & exec "$@" </dev/null';

/**
 * Starts a program that ends with this process, however that ends. It has a group of its own, so
 * Ctrl-C does not take it away while the worker still drains. On Windows, Node's children end with it anyway.
 */
export function spawnTied(
  program: string,
  args: string[],
  { maxFileBytes, ...options }: TiedOptions,
): ChildProcessWithoutNullStreams {
  const limit = maxFileBytes === undefined ? '' : `ulimit -f ${Math.ceil(maxFileBytes / 512)}; `;
  const child =
    process.platform === 'win32'
      ? spawn(program, args, options)
      : spawn('/bin/sh', ['-c', limit + WATCHED, 'sh', program, ...args], { ...options, detached: true });
  return child.once('exit', () => child.stdin.destroy());
}

/** Starts a Node script that ends with this process in the same way. It has a channel for messages, and shares our output. */
export function forkTied(script: string, env: NodeJS.ProcessEnv): ChildProcess {
  // The watcher takes the descriptor 3.
  const stdio: StdioOptions = ['pipe', 'inherit', 'inherit', 'ignore', 'ipc'];
  const child =
    process.platform === 'win32'
      ? spawn(process.execPath, [script], { env, stdio })
      : spawn('/bin/sh', ['-c', WATCHED, 'sh', process.execPath, script], { env, stdio, detached: true });
  return child.once('exit', () => child.stdin?.destroy());
}
