import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import which from 'which';
import { freePort } from '../../src/platform/net/ports.js';
import { type InstallOptions, installFromConda, userCacheDir } from '../../src/platform/programs/install.js';
import { findModel } from './model.js';

export interface Llama {
  /** An OpenAI-compatible address, ending in /v1. */
  baseUrl: string;
  model: string;
  stop(): Promise<void>;
}

const LLAMA_CPP = { name: 'llama.cpp', version: '9222', program: 'llama-server' };
const READY_TIMEOUT_MS = 120_000;
const POLL_INTERVAL_MS = 100;
const LOG_TAIL_CHARS = 2000;

/** Serves a small real model on a free loopback port, fetching the server and the model if need be. */
export async function startLlama({ contextTokens = 4096 }: { contextTokens?: number } = {}): Promise<Llama> {
  const options: InstallOptions = {
    env: process.env,
    cacheDir: userCacheDir(),
    progress: (message) => process.stderr.write(`${message}\n`),
  };
  const program = await findServer(options);
  const model = await findModel(options);
  const port = await freePort();
  const args = [
    ['--model', model.gguf, '--alias', model.name],
    ['--host', '127.0.0.1', '--port', String(port)],
    ['--ctx-size', String(contextTokens), '--parallel', '1'],
    // Its threads wait for each other by spinning, which crawls when they share cores with the service.
    ['--threads', '1'],
    // Thinking would use up a small output cap before the model answers.
    ['--jinja', '--reasoning', 'off'],
    model.template ? ['--chat-template-file', model.template] : [],
  ].flat();
  const server = spawn(program, args, {
    env: { PATH: process.env.PATH, HOME: process.env.HOME },
    stdio: ['ignore', 'ignore', 'pipe'],
  });
  let log = '';
  server.stderr.on('data', (text: Buffer) => (log = (log + text.toString()).slice(-LOG_TAIL_CHARS)));
  const closed = once(server, 'close');
  const stop = async () => {
    server.kill('SIGKILL');
    await closed;
  };

  const origin = `http://127.0.0.1:${port}`;
  if (await becomesReady(server, origin)) return { baseUrl: `${origin}/v1`, model: model.name, stop };
  await stop();
  throw new Error(`${program} could not serve ${model.gguf}. Its log ends:\n${log}`);
}

async function findServer(options: InstallOptions): Promise<string> {
  try {
    return (
      (await which(LLAMA_CPP.program, { nothrow: true })) ?? (await installFromConda(LLAMA_CPP, options))
    );
  } catch (cause) {
    throw new Error('llama-server is not on PATH, and conda-forge did not supply it. Install llama.cpp.', {
      cause,
    });
  }
}

async function becomesReady(server: ChildProcess, origin: string): Promise<boolean> {
  const deadline = AbortSignal.timeout(READY_TIMEOUT_MS);
  while (server.exitCode === null && server.signalCode === null && !deadline.aborted) {
    const health = await fetch(`${origin}/health`, { signal: deadline }).catch(() => undefined);
    if (health?.ok) return true;
    await sleep(POLL_INTERVAL_MS);
  }
  return false;
}
