// Recordings of version 0.1 hold only text. This reads what the operator had stated out of the parts of it that
// no definition has: statuses and the planner's prompts. It must not follow changes to today's wording.
import type { Delegate } from '../../../domain/definition.js';
import { Mode } from '../../../domain/environment.js';
import { type JsonObject, isJsonObject } from '../../../domain/json.js';
import type { RecordedRun } from '../../../domain/recording.js';
import type { Stated, StatedEnvironment } from '../../../domain/stated.js';
import type { TranscriptEntry } from '../../../domain/transcript.js';
import { readReleasedInstructions, readReleasedTool, withoutReleasedText } from '../../../kernel/index.js';

const REMOTE_NOTE = ' (remote: it gets no files, and takes no max_usd)';

/** `today` settles what the text leaves open. It has no `environment` or `program`, which are read apart. */
export function readReleasedRun(run: RecordedRun, today: Stated): Stated {
  const isPreloaded = (name: string) => today.skills?.preloaded.some((each) => each.name === name) ?? false;
  const parts = withoutReleasedText(readReleasedInstructions(run.instructions, isPreloaded));
  const toolNamed = (name: string) => run.tools.find((tool) => tool.name === name);
  const delegate = toolNamed('delegate');
  return {
    ...parts,
    tools: run.tools.map(readReleasedTool),
    delegates: delegate ? readDelegates(delegate.description, choicesOf(delegate.parameters, 'agent')) : [],
    shared_notes: choicesOf(toolNamed('remember')?.parameters, 'shared'),
    // A directed run has no turns, so its text shows neither of these.
    output_schema: run.is_directed ? today.output_schema : parts.output_schema,
    has_status: run.is_directed ? today.has_status : statusesUpTo(run, Infinity).length > 0,
  };
}

function readDelegates(description: string, names: string[]): Delegate[] {
  let rest = description;
  // A description may have lines of its own, so each agent's part is found by its name.
  return names.reduceRight<Delegate[]>((later, name) => {
    const [, before = '', note, text = ''] =
      new RegExp(`^([^]*)\\n- ${escape(name)}(${escape(REMOTE_NOTE)})?(?:: ([^]*))?$`).exec(rest) ?? [];
    rest = before;
    return [{ name, description: text, ...(note && { isRemote: true }) }, ...later];
  }, []);
}

/** What the statuses had said by this step. They name no mounts or hosts for code that has no sandbox. */
export function readReleasedEnvironment(
  run: RecordedRun,
  step: number,
  earlier: TranscriptEntry[],
): StatedEnvironment | undefined {
  const before = earlier.flatMap((entry) => (entry.role === 'user' && entry.isStatus ? [entry.text] : []));
  const lines = [...before, ...statusesUpTo(run, step)].flatMap((status) => status.split('\n'));
  const latest = (pattern: RegExp) => lines.flatMap((line) => pattern.exec(line)?.[1] ?? []).at(-1) ?? '';
  const mode = Mode.safeParse(latest(/^Mode: ([\w-]+)/)).data;
  if (!mode) return undefined;
  const mounts = [...latest(/^Paths: (.*)/).matchAll(/(\/mnt\/\S+) \((writable|read-only)\)/g)];
  const hosts = /^code reaches only (.*), through /.exec(latest(/^Network: (.*)/))?.[1]?.split(', ') ?? [];
  return {
    mode,
    mounts: mounts.map(([, at = '', access]) => ({ at, writable: access === 'writable' })),
    network: {
      allow: hosts.filter((host) => !host.includes(' ')),
      fetch_only: hosts.flatMap((host) => /^(\S+) \(downloads only\)$/.exec(host)?.[1] ?? []),
    },
  };
}

/** What that version's statuses would say of an environment, for a run that is in this mode. */
export function asReleasedStatusTells({ mounts, network }: StatedEnvironment, mode: Mode): StatedEnvironment {
  if (mode === 'build-unsafe') return { mode, mounts: [], network: { allow: [], fetch_only: [] } };
  return {
    mode,
    mounts: mounts.map(({ at, writable }) => ({ at, writable: writable && mode !== 'plan' })),
    network,
  };
}

function statusesUpTo({ steps }: RecordedRun, last: number): string[] {
  return steps
    .flatMap((step) => (step.kind === 'model' && step.step <= last ? step.messages : []))
    .flatMap(({ kind, text }) => (kind === 'status' ? [text] : []));
}

/** The planner's description and options, as far as its prompts and schemas show them. */
export function readReleasedPlanner({ agent, steps }: RecordedRun): JsonObject {
  const calls = steps.filter((step) => step.kind === 'tool');
  const askedAt = (key: RegExp) => calls.find(({ known_as }) => key.test(known_as ?? ''))?.asked;
  const roles = String(askedAt(/^(dispatch|plan\/1)$/)?.instructions);
  const widths = [];
  for (let level = askedAt(/^plan\/1$/)?.output_schema; (level = subtasksIn(level));) {
    widths.push((level as JsonObject).maxItems);
    level = (level as JsonObject).items;
  }
  const outcomes = choicesOf(askedAt(/\/act\/1$/)?.output_schema, 'outcome');
  return {
    description: new RegExp(`\\n- ${escape(agent)}: ([^]*?) ?Its tools: `).exec(roles)?.[1],
    max_depth: widths.length || undefined,
    max_width: widths[0],
    ask_for_help: outcomes.length > 0 ? outcomes.includes('needs_help') : undefined,
  };
}

function subtasksIn(schema: unknown): unknown {
  const subtasks = propertyOf(schema, 'subtasks');
  return Array.isArray(subtasks?.anyOf) ? subtasks.anyOf[0] : subtasks;
}

function choicesOf(schema: unknown, name: string): string[] {
  const choices = propertyOf(schema, name)?.enum;
  return Array.isArray(choices) ? choices.map(String) : [];
}

function propertyOf(schema: unknown, name: string): JsonObject | undefined {
  const property = isJsonObject(schema) && isJsonObject(schema.properties) && schema.properties[name];
  return isJsonObject(property) ? property : undefined;
}

const escape = (text: string) => text.replace(/[^\w\s]/g, '\\$&');
