// A stored image or piece of reasoning that a provider refuses would fail every later request of its thread.
// The provider seldom says which item it means, so the run leaves out one guess after another. A refusal is free.
import type { Withheld } from '../../domain/prompt.js';
import { type TranscriptEntry, imagesOf } from '../../domain/transcript.js';
import type { RunChange } from '../../platform/store/store.js';
import { unpack } from '../../platform/store/tables.js';
import { recoveryOf, remember } from '../journal/progress.js';
import { hasReasoning } from './shown.js';

const MAX_SINGLE_GUESSES = 20;
const NAMES_AN_IMAGE = /image|vision|multimodal|media.type/i;
const NAMES_REASONING = /thinking|reasoning|signature|encrypted|item with id/i;

export interface RefusedRequest {
  model: string;
  transcript: TranscriptEntry[];
  /** The provider's words. */
  message: string;
}

export function blamesStoredItem({ transcript, message }: RefusedRequest): boolean {
  return (
    (NAMES_AN_IMAGE.test(message) && hashesIn(transcript).length > 0) ||
    (NAMES_REASONING.test(message) && transcript.some(hasReasoning))
  );
}

/** Has the next request leave out the next guess. Returns false if there is none left. */
export async function withholdNextGuess(change: RunChange, refused: RefusedRequest): Promise<boolean> {
  const { guesses: earlier } = recoveryOf(change);
  const [next, ...left] = earlier?.model === refused.model ? earlier.left : await guessesFor(change, refused);
  if (!next) return false;
  remember(change, { guesses: { model: refused.model, left } });
  setWithheld(change, refused.model, next);
  return true;
}

export function withholdImages(change: RunChange, model: string, hashes: string[]): void {
  setWithheld(change, model, joined(recoveryOf(change).withheld?.[model] ?? {}, { images: hashes }));
}

function setWithheld(change: RunChange, model: string, withheld: Withheld): void {
  remember(change, { withheld: { ...recoveryOf(change).withheld, [model]: withheld } });
}

/** The guesses go from leaving out the least to the most, since the first request that is taken ends the search. */
async function guessesFor(
  change: RunChange,
  { model, transcript, message }: RefusedRequest,
): Promise<Withheld[]> {
  const shown = hashesIn(transcript);
  const allReasoning = transcript.some(hasReasoning) ? { reasoningBefore: transcript.length } : undefined;
  const guesses: Withheld[] = [];
  if (allReasoning && NAMES_REASONING.test(message)) guesses.push(allReasoning);

  const inherited = (await refusedEarlier(change, model)).filter((hash) => shown.includes(hash));
  if (inherited.length > 0) guesses.push({ images: inherited });
  if (NAMES_AN_IMAGE.test(message)) {
    const suspects = shown.filter((hash) => !inherited.includes(hash)).reverse();
    const newest = hashesIn(transcript.filter((entry) => imagesOf(entry).length > 0).slice(-1));
    for (const hash of suspects.slice(0, MAX_SINGLE_GUESSES)) guesses.push({ images: [...inherited, hash] });
    if (newest.length > 1) guesses.push({ images: [...inherited, ...newest] });
  }
  if (shown.length > 0 || allReasoning) guesses.push({ images: shown, ...allReasoning });

  const known = recoveryOf(change).withheld?.[model] ?? {};
  const distinct = new Map(
    guesses.map((guess) => joined(known, guess)).map((each) => [JSON.stringify(each), each]),
  );
  return [...distinct.values()];
}

/** The images that the thread's previous run found it had to leave out. */
async function refusedEarlier({ db, run }: RunChange, model: string): Promise<string[]> {
  if (run.previous_run_id === null) return [];
  const previous = await db
    .selectFrom('runs')
    .select('recovery')
    .where('id', '=', run.previous_run_id)
    .where('status', '!=', 'failed')
    .executeTakeFirst();
  return unpack(previous?.recovery ?? null)?.withheld?.[model]?.images ?? [];
}

function hashesIn(transcript: TranscriptEntry[]): string[] {
  return [...new Set(transcript.flatMap(imagesOf).map(({ hash }) => hash))];
}

function joined(a: Withheld, b: Withheld): Withheld {
  return {
    images: [...new Set([...(a.images ?? []), ...(b.images ?? [])])].sort(),
    reasoningBefore: Math.max(a.reasoningBefore ?? 0, b.reasoningBefore ?? 0),
  };
}
