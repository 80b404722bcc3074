import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { installOnce, userCacheDir } from '../../src/platform/programs/install.js';
import { besideThisFile, download, makePython } from './model.js';

export const MINILM = 'all-MiniLM-L6-v2';
// Version 1 of tokenizers has another API.
const PACKAGES = ['onnxruntime', 'tokenizers==0.22.2'];

/** Serves a small real embedding model on a free loopback port, and returns its address, ending in /v1. */
export async function startMiniLm(defer: (cleanup: () => unknown) => void): Promise<string> {
  const progress = (message: string) => process.stderr.write(`${message}\n`);
  const options = { env: process.env, cacheDir: userCacheDir(), progress };
  const python = await installOnce(options.cacheDir, MINILM, async (folder) => {
    for (const name of ['tokenizer.json', 'onnx/model.onnx'])
      await download(`Xenova/${MINILM}`, name, folder, options);
    return (await makePython(folder, PACKAGES, options)).python;
  });
  const server = spawn(python, [besideThisFile('serve_embeddings.py'), join(python, '../..')], {
    env: { PATH: process.env.PATH },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  defer(() => server.kill('SIGKILL'));
  for await (const port of createInterface(server.stdout)) return `http://127.0.0.1:${port}/v1`;
  throw new Error(`The server of ${MINILM} ended before it listened.`);
}
