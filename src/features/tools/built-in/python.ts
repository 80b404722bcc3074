// The tools that run Python: in a fresh process, or in a kernel that lasts.
import { z } from 'zod';
import { JsonObject, parseKeepingDigits } from '../../../domain/json.js';
import { cutMiddle } from '../../../domain/text.js';
import { pythonCommand } from '../../../platform/sandbox/project.js';
import { type CellResult, NotebookKernel } from '../../../platform/sandbox/residents.js';
import type { Workspace } from '../../../platform/workspace/workspaces.js';
import { defineBuiltIn } from '../../shared/built-in.js';
import { Scripts } from '../scripts.js';
import { TimeoutS, failureOf, runCommand } from './commands.js';
import { readWholeText } from './files.js';

export const python = defineBuiltIn({
  name: 'python',
  description:
    'Run a Python script. With `from perdure import tools, agent`, it can call your non-file tools: `tools.NAME(arg=…)`, `agent(task)`, or `.map([…])` on either.',
  parameters: z.object({ code: z.string().min(1), timeout_s: TimeoutS }),
  effect: 'workspace',
  workspace: 'runs_code',
  inject: Scripts,
  async run({ code, timeout_s }, call, scripts) {
    const { enclosure } = await call.workspace.sandbox();
    return runCommand(call, {
      argv: pythonCommand(enclosure, 'script.py'),
      input: code,
      answer: scripts.answererFor(call.origin),
      timeoutS: timeout_s,
    });
  },
});

const FILE = 'notebook.ipynb';
// Each cell stores a new version of the whole file, so it is kept small.
const MAX_FILE_CHARS = 1_000_000;
const MAX_SAVED_OUTPUT_CHARS = 20_000;

const Notebook = z.looseObject({ cells: z.array(JsonObject) });
type Notebook = z.infer<typeof Notebook>;

export const notebook = defineBuiltIn({
  name: 'notebook',
  description: 'Run Python in a kernel that keeps its variables and saves its figures.',
  parameters: z.object({
    code: z.string().min(1),
    timeout_s: TimeoutS,
    restart: z.boolean().optional(),
  }),
  effect: 'workspace',
  workspace: 'runs_code',
  async run({ code, timeout_s: timeoutS, restart }, call) {
    const { workspace, onOutput, redact } = call;
    const book = await readNotebook(workspace);
    const number = Math.max(book.cells.length, Number(book.cells.at(-1)?.execution_count) || 0) + 1;
    const sandbox = await workspace.sandbox();
    const running = workspace.residents().get('kernel');
    const kernel = running instanceof NotebookKernel && !restart ? running : new NotebookKernel(sandbox);
    if (kernel !== running) await workspace.setResident('kernel', kernel);

    const result = await kernel.run({ code, number, timeoutS, onOutput, redact });
    for (const png of result.figures) call.showImage(Buffer.from(png, 'base64'));
    const saved =
      workspace.environment.mode === 'plan'
        ? ['Nothing is saved in plan mode.']
        : await save(workspace, book, { code, number, result });
    const { printed, value, error, notes } = result;
    const text = [
      printed.replace(/\n$/, ''),
      value,
      error?.traceback.trimEnd(),
      ...[...saved, ...notes].map((note) => `[${note}]`),
    ]
      .filter(Boolean)
      .join('\n');
    if (error) throw failureOf(call, text, result);
    return text;
  },
});

async function readNotebook(workspace: Workspace): Promise<Notebook> {
  const files = await workspace.files();
  if (!(await files.resolve(FILE)).entry) {
    const kernelspec = { name: 'python3', display_name: 'Python 3', language: 'python' };
    return { cells: [], metadata: { kernelspec }, nbformat: 4, nbformat_minor: 4 };
  }
  const text = await readWholeText(files, FILE);
  try {
    return Notebook.parse(parseKeepingDigits(text.replace(/^\uFEFF/, '')));
  } catch {
    throw new Error(`${FILE} is not a notebook, so no cell can be added to it. Move it away first.`);
  }
}

async function save(
  workspace: Workspace,
  book: Notebook,
  { code, number, result }: { code: string; number: number; result: CellResult },
) {
  const { printed, value, error, figures } = result;
  const paths = figures.map((_, index) => `figures/cell-${number}-${index + 1}.png`);
  for (const [index, path] of paths.entries())
    await workspace.writeFile(path, Buffer.from(figures[index] ?? '', 'base64'));

  const outputs = [
    printed && { output_type: 'stream', name: 'stdout', text: cutMiddle(printed, MAX_SAVED_OUTPUT_CHARS) },
    value !== null && {
      output_type: 'execute_result',
      execution_count: number,
      data: { 'text/plain': cutMiddle(value, MAX_SAVED_OUTPUT_CHARS) },
      metadata: {},
    },
    ...figures.map((png) => ({ output_type: 'display_data', data: { 'image/png': png }, metadata: {} })),
    error && {
      output_type: 'error',
      ename: error.name,
      evalue: error.message,
      traceback: error.traceback.split('\n'),
    },
  ].filter(Boolean);
  const cell = { cell_type: 'code', execution_count: number, metadata: {}, source: code, outputs };
  const write = (path: string, cells: JsonObject[]) =>
    workspace.writeFile(path, Buffer.from(`${JSON.stringify({ ...book, cells }, null, 1)}\n`));
  const notes = paths.map((path) => `Saved ${path}`);
  const isFull = JSON.stringify(book).length > MAX_FILE_CHARS;
  if (isFull) {
    const archive = `notebook-to-cell-${number - 1}.ipynb`;
    await write(archive, book.cells);
    notes.push(`The earlier cells have moved to ${archive}`);
  }
  await write(FILE, isFull ? [cell] : [...book.cells, cell]);
  return notes;
}
