// The built CLI as a user runs it: through pipes, or in a pseudo-terminal.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { stripVTControlCharacters } from 'node:util';
import { quote } from 'shell-quote';
import type { Service } from './service-process.js';
import { until } from './until.js';

type Place = Pick<Service, 'bin' | 'dir' | 'env'>;

export async function piped({ bin, dir, env }: Place, args: string[], input: string | Buffer = '') {
  const child = spawn(process.execPath, [bin, ...args], { cwd: dir, env });
  const result = { code: 0, stdout: '', stderr: '' };
  child.stdout.setEncoding('utf8').on('data', (text) => (result.stdout += text));
  child.stderr.setEncoding('utf8').on('data', (text) => (result.stderr += text));
  child.stdin.on('error', () => undefined).end(input);
  [result.code] = await once(child, 'close');
  return result;
}

export const NO_TERMINAL = spawnSync('script', ['--version']).stdout?.includes('util-linux')
  ? undefined
  : 'these tests get a pseudo-terminal from util-linux’s `script`';

export class Terminal {
  raw = '';
  readonly exited: Promise<number>;
  readonly #child;
  #read = 0;

  constructor({ bin, dir, env }: Place, args: string[], program = [process.execPath, bin]) {
    const command = `exec ${quote([...program, ...args])}`;
    this.#child = spawn('script', ['-qfec', command, '/dev/null'], {
      cwd: dir,
      env: { ...env, TERM: 'xterm-256color' },
    });
    this.#child.stdout.setEncoding('utf8').on('data', (text) => (this.raw += text));
    this.exited = once(this.#child, 'close').then(([code]) => code);
  }

  get screen(): string {
    return stripVTControlCharacters(this.raw).replaceAll('\r', '');
  }

  /** Waits for text that comes after all that has been waited for. */
  async sees(text: string): Promise<void> {
    await until(text, () => this.screen.includes(text, this.#read)).catch((error) => {
      throw new Error(`${error.message}. The screen has:\n${this.screen}`);
    });
    this.#read = this.screen.indexOf(text, this.#read) + text.length;
  }

  type(keys: string): void {
    this.#child.stdin.write(keys);
  }

  async answer(prompt: string, line: string): Promise<void> {
    await this.sees(prompt);
    this.type(`${line}\r`);
  }

  kill(): void {
    this.#child.kill('SIGKILL');
  }
}
