import { execFile } from 'node:child_process';
import { rm, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { fetch } from 'undici';
import { createDispatcher } from '../../src/platform/net/dispatcher.js';
import { type InstallOptions, installOnce, installerEnv } from '../../src/platform/programs/install.js';

export interface LiveModel {
  name: string;
  gguf: string;
  /** A chat template to use in place of the one in the file. */
  template?: string;
}

const SMOLLM = 'SmolLM2-1.7B-Instruct';
const CONVERTER_PACKAGES = ['gguf==0.19.0', 'safetensors', 'ml_dtypes'];

/** The user's own file, or else SmolLM2, which is downloaded and converted the first time. */
export async function findModel(options: InstallOptions): Promise<LiveModel> {
  const own = options.env.PERDURE_LIVE_GGUF;
  if (own) return { name: basename(own, '.gguf'), gguf: own };
  const gguf = await installOnce(options.cacheDir, SMOLLM, async (folder) => {
    const scratch = join(folder, 'scratch');
    const file = join(folder, `${SMOLLM}.gguf`);
    const { run } = await makePython(scratch, CONVERTER_PACKAGES, options);
    for (const name of ['config.json', 'tokenizer.json', 'model.safetensors']) {
      await download(`HuggingFaceTB/${SMOLLM}`, name, scratch, options);
    }
    await run(besideThisFile('convert_smollm2.py'), scratch, file);
    await rm(scratch, { recursive: true });
    return file;
  });
  return { name: SMOLLM, gguf, template: besideThisFile('smollm2.jinja') };
}

/** A virtual environment in `folder`, with these packages. */
export async function makePython(folder: string, packages: string[], options: InstallOptions) {
  const python = join(folder, 'bin', 'python');
  const pipSettings = Object.entries(options.env).filter(([name]) => name.startsWith('PIP_'));
  const env = { ...installerEnv(options.env), ...Object.fromEntries(pipSettings) };
  const run = (...args: string[]) => promisify(execFile)(python, args, { env });
  options.progress(`Installing ${packages.join(', ')} with python3`);
  await promisify(execFile)('python3', ['-m', 'venv', folder], { env });
  await run('-m', 'pip', 'install', '--quiet', ...packages);
  return { python, run };
}

export async function download(repository: string, name: string, folder: string, options: InstallOptions) {
  const url = `${options.env.HF_ENDPOINT ?? 'https://huggingface.co'}/${repository}/resolve/main/${name}`;
  const file = join(folder, basename(name));
  const dispatcher = createDispatcher({ keepAlive: true, env: options.env });
  options.progress(`Downloading ${url}`);
  try {
    const response = await fetch(url, { dispatcher });
    if (!response.ok || !response.body) {
      throw new Error(
        `${url} answered HTTP ${response.status}. For chat, PERDURE_LIVE_GGUF can name your own model.`,
      );
    }
    await writeFile(file, response.body);
    return file;
  } finally {
    await dispatcher.destroy();
  }
}

export function besideThisFile(name: string): string {
  return fileURLToPath(new URL(name, import.meta.url));
}
