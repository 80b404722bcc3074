import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pino } from 'pino';
import { decodeFile } from '../domain/decode.js';
import { RECORDING_FORMAT, Recording } from '../domain/recording.js';
import { check, describeFields } from '../domain/refusal.js';
import { messageOf } from '../domain/text.js';
import type { Verification, VerifyOptions } from '../domain/verification.js';
import { Stage } from '../features/recordings/verify/rerun.js';
import { verify } from '../features/recordings/verify/verify.js';
import { type CodeTools, codeTools } from '../features/tools/settings.js';
import { Teardown } from '../platform/service/teardown.js';
import { MemoryObjects } from '../platform/store/objects/memory.js';
import { loadConfig } from './config/load.js';
import { openContext } from './modules.js';

/** Runs a recording, or the one in a file, again under a config. It calls no model and no tool. */
export async function verifyRecording(
  source: string | Recording,
  options: VerifyOptions = {},
): Promise<Verification> {
  const recording = typeof source === 'string' ? await readRecording(source) : source;
  const log = pino({ level: 'silent' });
  const teardown = new Teardown(log);
  try {
    const dataDir = await mkdtemp(join(tmpdir(), 'perdure-verify-'));
    teardown.defer(() => rm(dataDir, { recursive: true, force: true }));
    const config = await loadConfig({
      path: options.config,
      model: options.model,
      dataDir,
      env: options.env ?? {},
      needsCredentials: false,
    });
    teardown.defer(() => config.close());
    // These rest on the clock, on files and on the values of the context, none of which need be recorded.
    for (const agent of config.agents.values()) delete agent.context_schema;
    config.file.quotas.clear();
    codeTools.of(config).review = () => undefined;
    withoutPreviews(codeTools.of(config), recording);
    // With no environment, so that it can reach no real database, bucket or collector.
    const process = { role: 'all' as const, dataDir, env: {}, stopping: new AbortController().signal };
    // The built-in skills alone are about a thousand files, each of which a folder would flush to disk.
    const objects = new MemoryObjects(join(dataDir, 'spool'));
    const app = await openContext({ live: { current: config }, process, log, teardown, objects });
    return await verify(app.get(Stage), recording);
  } finally {
    await teardown.run();
  }
}

/** No preview is made. But one that rests on files still keeps its call out of a batch, as it did not in version 0.1. */
function withoutPreviews(tools: CodeTools, { runs: [root] }: Recording): void {
  const previewerOf = tools.previewerOf.bind(tools);
  tools.previewerOf = (tool) => {
    const previewer = root.stated && previewerOf(tool);
    return previewer?.usesFiles ? { ...previewer, run: () => Promise.resolve({ text: '' }) } : undefined;
  };
}

async function readRecording(path: string): Promise<Recording> {
  let data: unknown;
  try {
    data = JSON.parse(decodeFile(await readFile(path), 'it'));
  } catch (error) {
    throw new Error(`${path} cannot be read as JSON: ${messageOf(error)}`, { cause: error });
  }
  const format = (data as { format?: unknown } | null)?.format;
  if (format !== RECORDING_FORMAT)
    throw new Error(
      typeof format === 'string' && format.startsWith('perdure-recording/')
        ? `${path} is from a newer version of Perdure (${format}).`
        : `${path} is not a recording. \`perdure export RUN\` makes one.`,
    );
  const checked = check(Recording, data);
  if (!checked.ok) throw new Error(`${path} is damaged: ${describeFields(checked.errors).join('; ')}`);
  return checked.value;
}
