// Cancels, decides or replays for every run that matches, and reports on each.
import { count, gistOf, oneLine, relativeTime, standingOf } from '../../sdk/client/format.js';
import {
  type BulkCancel,
  type BulkDecision,
  type BulkReplay,
  type Page,
  hasEnded,
} from '../../sdk/client/index.js';
import type { Connection } from '../connect.js';
import { noteUnknownNames } from '../filters.js';
import { EXIT } from '../options.js';
import { follow } from '../terminal/follow.js';
import { note, printJson, printTable } from '../terminal/output.js';

interface Report<Item> {
  json: boolean | undefined;
  isDryRun: boolean | undefined;
  noun: string;
  /** What is done to each, as in "3 runs cancelled". */
  done: string;
  head: string[];
  rowOf: (item: Item) => string[];
  ifNone: () => Promise<void>;
}

/** Asks for page after page. What has been done is reported even if a later page fails. */
async function doInPages<Item extends { refusal: { message: string } | null }>(
  ask: (cursor: string | undefined) => Promise<Page<Item>>,
  report: Report<Item>,
): Promise<Item[]> {
  const items: Item[] = [];
  try {
    for (let cursor: string | null | undefined; cursor !== null;) {
      const page = await ask(cursor);
      items.push(...page.data);
      cursor = page.next_cursor;
    }
  } catch (error) {
    if (items.length > 0) show(items, report);
    throw error;
  }
  if (items.length === 0) await report.ifNone();
  show(items, report);
  const accepted = items.filter(({ refusal }) => !refusal);
  if (accepted.length < items.length) process.exitCode = EXIT.failed;
  return report.isDryRun ? [] : accepted;
}

function show<Item extends { refusal: object | null }>(items: Item[], report: Report<Item>): void {
  const { json, isDryRun, noun, done, head, rowOf } = report;
  if (json) return printJson(items);
  if (items.length === 0) return note(`No ${noun} is left to be ${done}.`);
  printTable(head, items.map(rowOf));
  const refused = items.filter(({ refusal }) => refusal).length;
  const total = `${count(items.length - refused, noun)} ${isDryRun ? 'would be ' : ''}${done}`;
  note(refused > 0 ? `${total}, and ${refused} refused.` : `${total}.`);
}

export async function cancelMany(
  { client, isEmbedded }: Connection,
  request: BulkCancel,
  json?: boolean,
): Promise<void> {
  const cancelled = await doInPages((cursor) => client.cancelMany({ ...request, cursor, limit: 1000 }), {
    json,
    isDryRun: request.dry_run,
    ifNone: () => noteUnknownNames(client, request),
    noun: 'run',
    done: 'cancelled',
    head: ['Run', 'Was', 'Agent', 'Task', ''],
    rowOf: (each) => [
      each.run_id,
      standingOf(each),
      each.agent,
      oneLine(each.task, 40),
      each.refusal?.message ?? '',
    ],
  });
  // A service that stops with this command must first wind them down.
  if (isEmbedded) for (const { run_id } of cancelled) await client.wait(run_id, { stopFor: [] });
}

export async function decideMany(
  { client, isEmbedded }: Connection,
  request: BulkDecision,
  json?: boolean,
): Promise<void> {
  const decided = await doInPages((cursor) => client.decideMany({ ...request, cursor }), {
    json,
    isDryRun: request.dry_run,
    ifNone: () => noteUnknownNames(client, request),
    noun: 'approval',
    done: `decided as "${request.decision}"`,
    head: ['Approval', 'Run', 'Tool', 'Arguments', ''],
    rowOf: (each) => [
      each.approval_id,
      each.run_id ?? '',
      each.tool ?? '',
      gistOf(each.arguments, 50),
      each.refusal?.message ?? '',
    ],
  });
  if (isEmbedded && decided.length > 0) noteNoService();
}

export async function replayMany(
  { client, isEmbedded }: Connection,
  request: BulkReplay,
  json?: boolean,
): Promise<void> {
  let { created_before } = request;
  const ask = async (cursor: string | undefined) => {
    const page = await client.replayFailed({ ...request, created_before, cursor, limit: 1000 });
    // A replay that fails at once would match too, and be replayed by a later page.
    const first = page.data.find(({ replay_id }) => replay_id)?.replay_id;
    if (first && page.next_cursor) created_before ??= (await client.run(first)).created_at;
    return page;
  };
  const replayed = await doInPages(ask, {
    json,
    isDryRun: request.dry_run,
    ifNone: () => noteUnknownNames(client, request),
    noun: 'run',
    done: 'replayed',
    head: ['Run', 'Agent', 'Ended as', 'Failed', 'From step', 'Replay'],
    rowOf: (each) => [
      each.run_id,
      each.agent,
      each.error?.code ?? each.status,
      each.failed_at ? relativeTime(each.failed_at) : '',
      String(each.from_step ?? ''),
      each.replay_id ?? each.refusal?.message ?? '(dry run)',
    ],
  });
  const started = replayed.flatMap(({ replay_id }) => replay_id ?? []);
  if (!isEmbedded || started.length === 0) return;
  note(`Waiting for ${count(started.length, 'replay')}…`, 'dim');
  const runs = [];
  for (const id of started) {
    // Its place in the pace is a wait for a time, as a long sleep is, so the two are told apart by its start.
    for await (const { type } of client.events(id))
      if (
        type === 'run.started' ||
        (type === 'run.waiting' && (await client.run(id)).waiting_for.includes('pause'))
      )
        break;
    const { run } = await follow(client, id, { quiet: true });
    note(hasEnded(run) ? `${id} is ${run.status}.` : `${id}: ${standingOf(run)}.`);
    runs.push(run);
  }
  if (!runs.every(hasEnded)) noteNoService();
}

export function noteNoService(): void {
  note('Runs go on only while a service runs, and this one stops now. To start one: perdure serve', 'yellow');
}
