import { type Command, Option } from 'commander';
import { count } from '../../sdk/client/format.js';
import { type Mode, type Upload, type Perdure, type Run, hasEnded } from '../../sdk/client/index.js';
import { collectPaths, noteSkipped } from '../project/collect.js';
import { type Delivery, deliverChanges, fetchArtifacts, requireDeliverable } from '../project/apply.js';
import { DEFAULT_HISTORY, type WorkdirOptions, copyProject, termsFor } from '../project/workdir.js';
import { Input, isInteractive, readPiped } from '../terminal/input.js';
import { note } from '../terminal/output.js';
import { type AttendOptions, EXIT_CODES, attend } from './attend.js';
import { type Target, chooseAgent, connecting, withService } from '../connect.js';
import {
  dollars,
  examples,
  jsonObject,
  label,
  laterMoment,
  modeOption,
  rehearseOption,
  repeated,
  wholeNumber,
} from '../options.js';

export interface TaskOptions extends Target {
  agent?: string;
  mode?: Mode;
  thread?: string;
  file?: string[];
  image?: string[];
  maxUsd?: number;
  maxTurns?: number;
  context?: Record<string, unknown>;
}

type DeliveryOptions = Pick<Delivery, 'include' | 'patch' | 'branch'>;

interface RunOptions extends TaskOptions, AttendOptions, DeliveryOptions, Omit<WorkdirOptions, 'mode'> {
  out?: string;
  apply?: boolean;
  rehearse?: boolean;
  startAt?: string;
  label?: Record<string, string>;
  outputSchema?: Record<string, unknown>;
}

export function withTaskOptions(command: Command): Command {
  return command
    .option('-a, --agent <name>', 'who does it (default: "default", or the only one)')
    .option('-m, --model <name>', 'a model of the config, or PROVIDER/NAME')
    .addOption(modeOption())
    .option('--thread <id>', 'go on from that thread’s transcript and files')
    .option('-f, --file <path>', 'a file or a folder to put in the workspace; may be repeated', repeated)
    .option('--image <path>', 'an image to show the model; may be repeated', repeated)
    .option('--max-usd <amount>', 'the most that a run may cost', dollars)
    .option('--max-turns <number>', 'the most turns that a run may take', wholeNumber(1_000_000, 1))
    .option('--context <json>', 'for tools, and never the model', jsonObject);
}

export function submissionOf({ model, mode, thread, context, maxUsd, maxTurns }: TaskOptions) {
  return { model, mode, context, thread_id: thread, budget: { max_usd: maxUsd, max_turns: maxTurns } };
}

export async function uploadsOf({ file = [], image = [], data }: TaskOptions): Promise<Upload[]> {
  const parts = [await collectPaths(file, data), await collectPaths(image, data, 'image')];
  noteSkipped(parts.flatMap((part) => part.skipped));
  return parts.flatMap((part) => part.uploads);
}

const includeOption = () =>
  new Option(
    '--include <path>',
    'also take this ignored path or nested repository; may be repeated',
  ).argParser(repeated);
const patchOption = () =>
  new Option('--patch <file>', 'save the project’s changes as a patch for `git apply`');
const branchOption = () =>
  new Option('--branch <name>', 'commit the project’s changes to a new local branch');

export function addRunCommands(program: Command): void {
  withTaskOptions(connecting(program, 'run'))
    .summary('Run a task, and answer its approvals as they come')
    .description(
      'Run a task. Progress goes to standard error, and the answer to standard output. Ctrl-C cancels the run.',
    )
    .argument('[task...]', 'the task; with none, or "-", it is read from standard input')
    .option(
      '-w, --workdir <folder>',
      'work on a copy of this project, then review the changes and apply them',
    )
    .option('--apply', 'with --workdir: apply them without asking')
    .addOption(patchOption())
    .addOption(branchOption())
    .addOption(includeOption())
    .option('--setup <command>', 'run this first, with the package registries; "auto" is the proposed one')
    .option('--no-setup', 'run no setup, and propose none')
    .option('--fresh-setup', 'do not reuse the result of an earlier setup')
    .option(
      '--history <commits>',
      `how much git history the copy gets (default: ${DEFAULT_HISTORY})`,
      wholeNumber(10_000),
    )
    .addOption(rehearseOption())
    .option('-o, --out <folder>', 'save the files that the run creates or changes')
    .option('--output-schema <json>', 'a JSON Schema that the answer must fit', jsonObject)
    .option('--label <name=value>', 'to filter runs by; may be repeated', label)
    .option('--start-at <when>', 'not before then: a delay such as 2h, or a time', laterMoment)
    .option('-d, --detach', 'print the run’s id, and leave it running')
    .option('--wait', 'stay through every wait: a long sleep, a signal, a pause, or someone else’s approval')
    .option('--json', 'print the run as JSON in place of its answer')
    .option('-q, --quiet', 'show no progress')
    .addHelpText(
      'after',
      examples(
        'perdure run "Summarise this" --file report.pdf --max-usd 0.50',
        'perdure run "Make the tests pass" --workdir .',
        'git diff | perdure run --agent reviewer --quiet > review.md',
      ) + `\n${EXIT_CODES}`,
    )
    .action(runTask);

  connecting(program, 'apply')
    .description('Review the changes of a run that had --workdir, and apply them')
    .argument('<run>')
    .option('-w, --workdir <folder>', 'the project', '.')
    .option('-y, --yes', 'do not ask')
    .addOption(patchOption())
    .addOption(branchOption())
    .addOption(includeOption())
    .action((id: string, options: Target & DeliveryOptions & { workdir: string; yes?: boolean }) =>
      withService(options, async ({ client }) => {
        await requireDeliverable(options.workdir, options);
        const run = await client.run(id);
        if (!hasEnded(run)) throw new Error(`${id} has not ended, so its files may still change.`);
        if (run.rehearsal)
          throw new Error(
            `${id} is a rehearsal, so its changes are not applied. To save its files: perdure fetch ${id} --out FOLDER`,
          );
        const input = isInteractive() ? new Input() : undefined;
        process.exitCode = await deliverChanges(client, run, options.workdir, {
          ...options,
          input,
          isAgreed: options.yes === true && (options.patch ?? options.branch) === undefined,
        }).finally(() => input?.close());
      }),
    );

  connecting(program, 'fetch')
    .description('Save the files that a run has created or changed')
    .argument('<run>')
    .requiredOption('-o, --out <folder>', 'where to')
    .option('--step <number>', 'as they were after this step', wholeNumber(2 ** 31 - 1))
    .addOption(includeOption())
    .action(
      (
        id: string,
        { step, include, ...options }: Target & { out: string; step?: number; include?: string[] },
      ) => withService(options, ({ client }) => fetchArtifacts(client, { id, step, include }, options.out)),
    );
}

function requireCompatible(options: RunOptions): void {
  const { workdir, out, include } = options;
  const delivery = (['apply', 'patch', 'branch'] as const).find((name) => options[name] !== undefined);
  if (!workdir && (delivery || options.history !== undefined || options.setup === 'auto'))
    throw new Error(
      `--${delivery ?? (options.setup === 'auto' ? 'setup auto' : 'history')} needs --workdir.`,
    );
  if (include && !workdir && !out) throw new Error('--include needs --workdir or --out.');
  if (delivery && options.rehearse)
    throw new Error(
      `A rehearsal changes nothing outside itself, so give --${delivery} or --rehearse, and not both.`,
    );
  if (options.detach && (delivery || out))
    throw new Error(
      'With --detach there is nothing to apply or save yet. Use `perdure apply` or `perdure fetch` later.',
    );
}

async function runTask(words: string[], options: RunOptions): Promise<void> {
  requireCompatible(options);
  const isPiped = words.join() === '-' || (words.length === 0 && !isInteractive());
  const task = isPiped ? await readPiped() : words.join(' ');
  if (!task.trim()) throw new Error('Give a task, as in: perdure run "Plan my week"');
  const copy = options.workdir ? await copyProject(options.workdir, options) : undefined;
  if (options.workdir) await requireDeliverable(options.workdir, options);
  const uploads = [...(copy?.uploads ?? []), ...(await uploadsOf(options))];

  await withService({ ...options, mayCreate: true }, async (connection) => {
    const { client } = connection;
    const agent = await chooseAgent(client, options.agent);
    const submission = {
      ...submissionOf(options),
      ...(await termsFor(client, agent, copy, options)),
      agent,
      input: task,
      metadata: options.label,
      start_at: options.startAt,
      output_schema: options.outputSchema,
      rehearse: options.rehearse,
    };
    const started = await client.submit(submission, { uploads });
    await attend(connection, started, { ...options, isOurs: true }, (run, input) =>
      handOverFiles(client, run, options, input),
    );
  });
}

/** Saves or applies an ended run's files, or says how to get them. May return an exit code. */
async function handOverFiles(
  client: Perdure,
  run: Run,
  { out, workdir, apply, quiet, include, patch, branch }: RunOptions,
  input?: Input,
): Promise<number | void> {
  if (!hasEnded(run)) return;
  if (out) await fetchArtifacts(client, { id: run.id, include }, out);
  if (workdir && run.status === 'completed')
    return deliverChanges(client, run, workdir, { input, isAgreed: apply === true, include, patch, branch });
  if (out || quiet || run.artifacts.length === 0) return;
  const paths = run.artifacts.slice(0, 10).map(({ path }) => path);
  const made = `It made ${count(run.artifacts.length, 'file')} (${paths.join(', ')})`;
  note(`${made}. To save them: perdure fetch ${run.id} --out FOLDER`, 'dim');
}
