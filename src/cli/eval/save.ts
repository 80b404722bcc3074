// Saves a run as a task of a suite.
import { isUtf8 } from 'node:buffer';
import { basename, dirname, extname, join } from 'node:path';
import { FEATURES } from '../../app/features.js';
import { tendsToHoldSecrets } from '../../domain/redaction.js';
import { count, oneLine } from '../../sdk/client/format.js';
import { type FileInfo, type Perdure, type Recording, hasEnded } from '../../sdk/client/index.js';
import { type Target, withService } from '../connect.js';
import { saveFiles } from '../project/apply.js';
import { isEdit } from '../project/changes.js';
import { note } from '../terminal/output.js';
import { deriveChecks } from './derive.js';
import { SuiteFile } from './suite-file.js';
import { hasMaskedContext } from './suite.js';

/** Files of more than this in all go in a folder beside the suite. */
const MAX_INLINE_BYTES = 8192;
const NAME_CHARS = 48;

/** Perdure's own tools that stay within the run. How an agent uses these is its own business. */
const INNER_TOOLS = new Set([
  'ask_human',
  'delegate',
  'sleep',
  ...FEATURES.flatMap(({ tools = [] }) => tools)
    .filter(({ effect }) => effect === 'read' || effect === 'workspace')
    .map(({ name }) => name),
]);

export interface SaveOptions extends Target {
  to: string;
  name?: string;
  withContext?: boolean;
}

export async function saveTask(id: string, options: SaveOptions): Promise<void> {
  const { to, withContext } = options;
  const suite = await SuiteFile.open(to);
  await withService(options, async ({ client }) => {
    const run = await client.run(id);
    if (!hasEnded(run)) throw new Error(`${id} has not ended, so there is nothing yet to hold a task to.`);
    const recording = await client.export(id, { context: withContext });
    const [{ inputs, mode, steps }] = recording.runs;
    const input = inputs[0]?.text ?? run.task;
    const name = options.name ?? nameFor(input, id, suite.names);
    if (suite.names.includes(name))
      throw new Error(`${to} already has a task named "${name}". Give another --name.`);

    const files = await startingFiles(client, id);
    const inline = await inlined(client, id, files);
    const workdir = inline ? undefined : `${basename(to, extname(to))}.files/${id}`;
    const { instructions, tools, output_schema, setup } = recording.overrides;
    const context = Object.keys(recording.context).length > 0 ? recording.context : undefined;
    const [answer] = steps.flatMap((step) =>
      step.kind === 'tool' && step.decision !== 'expired' && step.decision?.decision === 'answer'
        ? [step.decision.answer]
        : [],
    );
    const terms = {
      name,
      agent: run.agent,
      rehearse: true,
      input,
      instructions,
      tools,
      output_schema,
      setup,
      mode: mode ?? undefined,
      context,
      answer,
      files: files.length > 0 ? inline : undefined,
      workdir,
    };
    const checks = deriveChecks(recording, await client.feedback(id), (tool) => !INNER_TOOLS.has(tool));
    const hasNewJudge = suite.add({ terms, checks, origin: `Saved from ${id}.`, judge: run.model });
    if (workdir) {
      const changes = files.map((after) => ({
        path: after.path,
        change: 'added' as const,
        before: null,
        after,
        patch: null,
      }));
      await saveFiles(client, { id, step: 0 }, join(dirname(to), workdir), changes.filter(isEdit));
    }
    await suite.save();

    note(
      `Added "${name}" to ${to}, with ${count(checks.length, 'check')}. Read them, then: perdure eval ${to}`,
    );
    if (hasNewJudge) note(`A rubric needs a judge, so the file now names ${run.model} as that.`, 'dim');
    if (hasMaskedContext(terms))
      note(
        `Its context is masked, so it is not run until you fill that in${withContext ? '' : ', or save it with --with-context'}.`,
        'yellow',
      );
    const lost = whatIsLost(recording);
    if (lost.length > 0) note(`A task cannot hold ${lost.join(', or ')}.`, 'yellow');
  });
}

/** A second run with the same start gets the end of its id. */
function nameFor(input: string, id: string, taken: string[]): string {
  const start = oneLine(input, NAME_CHARS);
  return taken.includes(start) ? `${start} (${id.slice(-6)})` : start;
}

async function startingFiles(client: Perdure, id: string): Promise<FileInfo[]> {
  const all = (await client.files(id, { step: 0 })).filter(
    ({ type, path }) => type !== 'dir' && !path.split('/').includes('.git'),
  );
  const isKept = ({ type, path }: FileInfo) => type === 'file' && !tendsToHoldSecrets(basename(path));
  const skipped = all.filter((file) => !isKept(file)).map(({ path }) => path);
  if (skipped.length > 0)
    note(`Not saved (links, and files that tend to hold secrets): ${skipped.slice(0, 20).join(', ')}`, 'dim');
  return all.filter(isKept);
}

/** The text of each file, unless they are too large, or one is a program or is not text. */
async function inlined(
  client: Perdure,
  id: string,
  files: FileInfo[],
): Promise<Record<string, string> | undefined> {
  if (files.reduce((sum, { size }) => sum + size, 0) > MAX_INLINE_BYTES) return undefined;
  const texts: [string, string][] = [];
  for (const { path, mode } of files) {
    const bytes = Buffer.from(await (await client.file(id, path, { step: 0 })).arrayBuffer());
    if (!isUtf8(bytes) || bytes.includes(0) || parseInt(mode ?? '', 8) & 0o100) return undefined;
    texts.push([path, bytes.toString()]);
  }
  return Object.fromEntries(texts);
}

function whatIsLost({ earlier, runs: [{ inputs }] }: Recording): string[] {
  return [
    earlier.length > 0 && 'the earlier messages of its thread',
    inputs.length > 1 && 'the messages that it got while it ran',
    inputs.some(({ images }) => images?.length) && 'the images that it was shown',
  ].filter((each) => each !== false);
}
