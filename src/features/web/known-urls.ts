// A URL that a model makes up can carry whatever it has read to anyone's server. One that it was given cannot.
import { sql } from 'kysely';
import type { JsonObject } from '../../domain/json.js';
import { type CallingRun, contextOf, definitionOf, withRunsBefore } from '../../kernel/index.js';
import { isListed } from '../../platform/net/egress.js';
import { type Db, pack, unpack } from '../../platform/store/tables.js';

/** The results of these tools come from the web or from a person, and not from a model or a file. */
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

/** Yields the results that mention the host, newest first. A completed call also vouches for its own URL. */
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
  for (let offset = 0; ; offset += ROWS_PER_READ) {
    const rows = await calls.offset(offset).execute();
    if (rows.length === 0) return;
    for (const row of rows) {
      const { action, url: fetched }: JsonObject = unpack(row.arguments) ?? {};
      const wasFetched = unpack(row.name) === 'web_fetch' || action === 'open';
      yield `${wasFetched ? String(fetched) : ''}\n${unpack(row.result)}`;
    }
  }
}

function stringsIn(value: unknown): string[] {
  if (typeof value === 'object' && value !== null) return Object.values(value).flatMap(stringsIn);
  return typeof value === 'string' ? [value] : [];
}

/** What ends an address in a sentence, in Markdown or in JSON, though an address could also end with it. */
const CLOSERS = /[.,;:!?)\]}*_'…。，）]$/;
/** An address with its scheme, or one that starts with a host's name, as people write them. */
const ADDRESS = /https?:\/\/[^\s<>"`]+|(?<![\w@./-])(?:[\w-]{1,63}\.){1,8}[a-z]{2,24}(?:[:/?#][^\s<>"`]*)?/gi;
/** A link in the browser's outline of a page, which may be relative to that page. */
const OUTLINE_LINK = /^\s*- \/url: "?([^\s"]+)/gm;

/**
 * Whether `url` stands whole in `text`, so that asking for it tells its server nothing new. A part of an address does
 * not count, as a choice among its parts could spell a secret.
 */
export function standsIn(text: string, url: URL): boolean {
  const page = /^URL: (\S+)/m.exec(text)?.[1];
  const links = page ? [...text.matchAll(OUTLINE_LINK)].map(([, link = '']) => URL.parse(link, page)) : [];
  if (links.some((link) => link && isSame(link, url))) return true;
  // In a Markdown link, the text may be an address too.
  for (const [found] of text.replaceAll('](', '] (').matchAll(ADDRESS))
    if (readingsOf(found).some((reading) => reading && isSame(reading, url))) return true;
  return false;
}

function readingsOf(found: string): (URL | null)[] {
  const written = found.replace(/\\([()_*[\]])/g, '$1');
  const readings = [
    written,
    written.replace(/(?<!\\)\)\W*$|\\[nt"].*/, ''),
    found.split(/(?<!\\)\)/)[0] ?? '',
  ];
  for (let rest = written; CLOSERS.test(rest) && readings.length < 12;)
    readings.push((rest = rest.slice(0, -1)));
  return readings.map((reading) => URL.parse(/^https?:/i.test(reading) ? reading : `http://${reading}`));
}

/** A call may move from http to https, and may leave out a fragment. */
function isSame(known: URL, url: URL): boolean {
  return (
    known.host === url.host &&
    known.pathname === url.pathname &&
    known.search === url.search &&
    [known.protocol, 'https:'].includes(url.protocol) &&
    [known.hash, ''].includes(url.hash)
  );
}
