import type { Budget, Used } from '../../domain/budget.js';
import type { AgentDefinition } from '../../domain/definition.js';
import type { Environment } from '../../domain/environment.js';
import { nanosToUsd, usdToNanos } from '../../domain/money.js';
import { durationMs } from '../../domain/scalars.js';
import { STATUS_HEADING, type TranscriptEntry } from '../../domain/transcript.js';

/** A limit is near when this much of it is used, or this many turns are left. */
const NEAR_SHARE = 0.8;
const LAST_TURNS = 3;

export interface Situation {
  definition: AgentDefinition;
  /** With the run's present mode. */
  environment: Environment;
  budget: Budget;
  used: Used;
  now: number;
  /** The thread's state, as JSON. */
  state: string;
  /** What was found for the latest input. */
  briefing: string[];
}

/**
 * What to append to the transcript, if anything. Each line is `Label: text`, and is left out while the model
 * can still see it, so a status is short until something changes or a compaction takes the earlier ones.
 */
export function nextStatus(situation: Situation, transcript: TranscriptEntry[]): string | undefined {
  const { definition, environment, state, briefing } = situation;
  const latest = transcript.at(-1);
  // A paused reply is resumed only if nothing follows it.
  if (definition.status === 'never' || (latest?.role === 'assistant' && latest.reply.stop === 'pause'))
    return undefined;
  const shown = linesShown(transcript);
  const lines = [
    ...(definition.tools.some(({ workspace }) => workspace) ? describeEnvironment(environment) : []),
    ...(state !== '{}' || shown.has('Thread state') ? [`Thread state: ${state}`] : []),
    ...briefing,
  ].filter((line) => shown.get(labelOf(line)) !== line);

  const hasNewInput = latest?.role === 'user' && !latest.isStatus;
  const isDue = definition.status === 'each_turn' || hasNewInput || isNearLimit(situation);
  if (lines.length === 0 && !isDue) return undefined;
  const time = `Time: ${new Date(situation.now).toISOString().slice(0, 16)}Z`;
  return [STATUS_HEADING, time, `Left: ${describeRoom(situation)}`, ...lines].join('\n');
}

const labelOf = (line: string) => line.slice(0, line.indexOf(': '));

function linesShown(transcript: TranscriptEntry[]): Map<string, string> {
  const lines = transcript.flatMap((entry) =>
    entry.role === 'user' && entry.isStatus ? entry.text.split('\n') : [],
  );
  return new Map(lines.map((line) => [labelOf(line), line]));
}

function isNearLimit({ budget, used }: Situation): boolean {
  const { max_usd, max_tokens, max_turns, max_working_time } = budget;
  const shares = [
    used.turns / max_turns,
    max_usd === null ? 0 : used.nanos / usdToNanos(max_usd),
    max_tokens === null ? 0 : used.tokens / max_tokens,
    max_working_time === null ? 0 : used.workingMs / durationMs(max_working_time),
  ];
  return max_turns - used.turns <= LAST_TURNS || shares.some((share) => share >= NEAR_SHARE);
}

function describeRoom({ budget, used }: Situation): string {
  const { max_usd, max_tokens, max_turns, max_working_time } = budget;
  return [
    `${max_turns - used.turns} turns`,
    max_usd !== null && `$${Number(nanosToUsd(usdToNanos(max_usd) - used.nanos).toPrecision(3))}`,
    max_tokens !== null && `${max_tokens - used.tokens} tokens`,
    max_working_time !== null &&
      `${Math.floor((durationMs(max_working_time) - used.workingMs) / 1000)} s of work`,
  ]
    .filter(Boolean)
    .join(', ');
}

function describeEnvironment({ mode, mounts, network }: Environment): string[] {
  if (mode === 'build-unsafe') {
    return [
      'Mode: build-unsafe. Commands run on the host itself, with no sandbox.',
      'Paths: all that the host allows',
      'Network: the host’s',
    ];
  }
  const access = (isWritable: boolean) => (isWritable && mode !== 'plan' ? 'writable' : 'read-only');
  const paths = [
    `the workspace, which is the working directory (${access(true)})`,
    '/tmp (writable, not kept)',
    ...mounts.map(({ at, writable }) => `${at} (${access(writable)})`),
  ];
  const hosts = [...network.allow, ...network.fetch_only.map((host) => `${host} (downloads only)`)];
  return [
    mode === 'plan' ? 'Mode: plan. Change nothing: look and think, then answer with a plan.' : 'Mode: build',
    `Paths: ${paths.join(', ')}`,
    `Network: ${hosts.length > 0 ? `code reaches only ${hosts.join(', ')}, through $HTTP_PROXY` : 'none for code'}`,
  ];
}
