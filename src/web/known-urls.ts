// A URL that a model makes up can carry whatever it has read to anyone's server. One that it was given cannot.
import { sql } from 'kysely';
import type { JsonObject } from '../domain/json.js';
import { isListed } from '../net/egress.js';
import { contextOf } from '../runs/read/runs.js';
import { withRunsBefore } from '../runs/tree.js';
import { pack, unpack } from '../store/stored.js';
import type { Db } from '../store/tables.js';
import type { CallingRun } from '../tools/built-in.js';
import { standsIn } from './urls-in-text.js';
import { definitionOf } from '../runs/definitions.js';

/** Their results are the web's words or a person's, and not a model's or a file's. */
const SOURCES = ['web_search', 'web_fetch', 'browser', 'ask_human'];
const ROWS_PER_READ = 20;

/** Why a call to this address should be asked about, if it should. */
export async function concernAbout(address: string, caller: CallingRun): Promise<string | undefined> {
  const url = URL.parse(address);
  // The call will fail without sending anything.
  if (!url || !/^https?:$/.test(url.protocol)) return undefined;
  if (isListed(caller.definition.environment.network, url)) return undefined;
  for await (const text of textsGivenTo(caller, url)) if (standsIn(text, url)) return undefined;
  return 'the address is in no input, search result or fetched page, and its host is not listed for the agent, so it may carry data out';
}

async function* textsGivenTo({ change, definition }: CallingRun, url: URL): AsyncGenerator<string> {
  const { db, root } = change;
  // A sub-agent's task, and the instructions that a strategy adds for it, may be a model's words.
  const top = root === change ? definition : await definitionOf(db, root.run);
  yield top.instructions;
  yield* stringsIn([top.options, await contextOf(db, root.run.id)]);
  const roots = await withRunsBefore(db, root.run.id);
  const inputs = db
    .selectFrom('messages')
    .select('text')
    .where('run_id', 'in', roots)
    .where('kind', '=', 'input');
  for (const { text } of await inputs.execute()) yield unpack(text);
  yield* resultsOf(db, roots, url);
  // What a chat's client sent as the conversation so far.
  const thread = await db
    .selectFrom('threads')
    .select(['inherited', 'forked_from'])
    .where('id', '=', root.run.thread_id)
    .executeTakeFirstOrThrow();
  const earlier =
    thread.forked_from === null && root.run.replay_of === null ? unpack(thread.inherited) : null;
  for (const entry of earlier ?? []) if (entry.role === 'user') yield entry.text;
}

/** Newest first, of the calls that mention the host. A call that has been made vouches for its own address too. */
async function* resultsOf(db: Db, roots: string[], url: URL): AsyncGenerator<string> {
  const runs = db
    .selectFrom('runs')
    .select('id')
    .where('id', 'in', roots)
    .unionAll(db.selectFrom('runs').select('id').where('root_run_id', 'in', roots));
  const calls = db
    .selectFrom('steps')
    .select(['name', 'arguments', 'result'])
    .where('run_id', 'in', runs)
    .where('name', 'in', SOURCES.map(pack))
    .where('status', '=', 'completed')
    .where(sql<string>`arguments || result`, 'like', `%${url.hostname}%`)
    .orderBy('run_id', 'desc')
    .orderBy('step', 'desc')
    .limit(ROWS_PER_READ);
  for (
    let offset = 0, rows;
    (rows = await calls.offset(offset).execute()).length > 0;
    offset += ROWS_PER_READ
  )
    for (const row of rows) {
      const { action, url: fetched }: JsonObject = unpack(row.arguments) ?? {};
      const wasFetched = unpack(row.name) === 'web_fetch' || action === 'open';
      yield `${wasFetched ? String(fetched) : ''}\n${unpack(row.result)}`;
    }
}

function stringsIn(value: unknown): string[] {
  if (typeof value === 'object' && value !== null) return Object.values(value).flatMap(stringsIn);
  return typeof value === 'string' ? [value] : [];
}
