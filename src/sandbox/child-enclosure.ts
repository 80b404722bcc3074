import { spawn } from 'node:child_process';
import { cutMiddle } from '../domain/text.js';
import type { Enclosure } from './isolation.js';

const KILL_AFTER_MS = 2000;

/** An enclosure that is a child process of ours. */
export function spawnEnclosure([program = '', ...args]: string[]): Pick<
  Enclosure,
  'input' | 'output' | 'ended' | 'kill'
> {
  // In a group of its own, so that Ctrl-C does not end a command that the worker is still draining.
  const child = spawn(program, args, { env: {}, cwd: '/', detached: true });
  let errors = '';
  child.stderr.on('data', (data: Buffer) => (errors = cutMiddle(errors + data.toString(), 4000)));
  const ended = new Promise<string>((resolve) => {
    child.once('error', (error) => resolve(error.message));
    child.once('close', () => resolve(errors));
  });
  return {
    input: child.stdin,
    output: child.stdout,
    ended,
    kill() {
      // Its input closing lets the supervisor end what it started, which a kill of it alone might not.
      child.stdin.destroy();
      const overdue = setTimeout(() => child.kill('SIGKILL'), KILL_AFTER_MS);
      void ended.then(() => clearTimeout(overdue));
    },
  };
}
