import type { ToolSpec } from '../../domain/definition.js';
import { cutMiddle, sliceText } from '../../domain/text.js';
import { type TranscriptEntry, readMoreHint } from '../../domain/transcript.js';
import type { Prompt } from '../../domain/prompt.js';
import { sizeOf, sizeOfEntry, weightOf } from '../journal/size.js';

// Shares of the room that the instructions, the tools and the task leave.
const LATEST_TURNS_SHARE = 0.35;
const LAST_TURN_SHARE = 0.6;
const SUMMARY_SHARE = 0.15;
/** Clearing aims to leave no more than this, so that the next turns fit and a provider's cache is seldom lost. */
const CLEARED_SHARE = 0.6;
/** The least share of the capacity that is kept for turns. With none, the model would never see a result. */
const MIN_ROOM_SHARE = 0.1;

const MIN_SUMMARY_CHARS = 400;
const MAX_SUMMARY_CHARS = 16_000;
const MIN_RESULT_CHARS = 200;
const MIN_CLEARED_CHARS = 500;
/** A cleared result keeps its start, which often says how the call went. */
const KEPT_CHARS = 120;
/** One that frees less than this would be needed again at the next turn. */
const MIN_GAIN = 0.1;

export interface Compaction {
  /** What the summary takes the place of. It may be nothing, if clearing or cutting results is enough. */
  dropped: TranscriptEntry[];
  /** The task, where it lies before `kept`. */
  pinned: TranscriptEntry[];
  kept: TranscriptEntry[];
  summaryChars: number;
  capacity: number;
}

type Result = Extract<TranscriptEntry, { role: 'assistant' }>['results'][number];

const weigh = (entries: TranscriptEntry[]) =>
  entries.reduce((sum, entry) => sum + weightOf(sizeOfEntry(entry)), 0);
const isTask = (entry: TranscriptEntry) => entry.role === 'user' && entry.isTask === true;

const weighLoose = (entries: TranscriptEntry[]) => weigh(entries.filter((entry) => !isTask(entry)));

function layoutOf(prompt: Prompt, capacity: number) {
  const { transcript, tools } = prompt;
  const fixed = weightOf(sizeOf({ ...prompt, transcript: transcript.filter(isTask) }));
  return {
    room: Math.max(capacity - fixed, capacity * MIN_ROOM_SHARE),
    canReadMore: tools.some(({ name }) => name === 'read_result'),
    lastTurn: Math.max(
      0,
      transcript.findLastIndex((entry) => entry.role === 'assistant'),
    ),
  };
}

/**
 * Makes room by clearing old results that the model can read again, oldest first, or returns nothing if that is not
 * enough. It needs no summary, and leaves the last turn whole. `toolNamed` gives a tool with its traits.
 */
export function planClearing(
  prompt: Prompt,
  capacity: number,
  toolNamed: (name: string) => ToolSpec | undefined,
): Compaction | undefined {
  const { room, canReadMore, lastTurn } = layoutOf(prompt, capacity);
  const kept = [...prompt.transcript];
  const enough = weighLoose(kept) * (1 - MIN_GAIN);
  let left = weighLoose(kept);
  for (const [at, entry] of kept.slice(0, lastTurn).entries()) {
    if (left < enough && left <= room * CLEARED_SHARE) break;
    if (entry.role === 'user') continue;
    const results = entry.results.map((result, index) =>
      clearResult(result, toolNamed(entry.reply.calls[index]?.name ?? ''), canReadMore),
    );
    kept[at] = { ...entry, results };
    left -= weigh([entry]) - weigh([kept[at]]);
  }
  const older = left - weighLoose(kept.slice(lastTurn));
  if (left >= enough || left > room || older > room * CLEARED_SHARE) return undefined;
  return { dropped: [], pinned: [], kept, summaryChars: 0, capacity };
}

function clearResult(result: Result, tool: ToolSpec | undefined, canReadMore: boolean): Result {
  // What a person said holds for the rest of the run, and the model would not know that it has to look.
  if (tool?.asks || result.text.length < MIN_CLEARED_CHARS) return result;
  // Any other read may be a wait or a sub-agent, which is not worth going through twice.
  const isCheapToRepeat = tool?.effect === 'read' && tool.workspace !== undefined;
  const how =
    canReadMore && result.id
      ? readMoreHint(result.id)
      : isCheapToRepeat && ' Call the tool again if you need it.';
  if (!how) return result;
  const start = sliceText(result.text, 0, KEPT_CHARS).text;
  return { ...result, text: `${start}…\n[The rest was cleared to make room.]${how}` };
}

/**
 * How to bring a prompt well under `capacity`, a weight, or nothing if no worthwhile way exists.
 * An entry is a whole turn, so a call is never parted from its result.
 */
export function planCompaction(prompt: Prompt, capacity: number): Compaction | undefined {
  const { transcript } = prompt;
  const { room, canReadMore, lastTurn } = layoutOf(prompt, capacity);
  const tail = transcript
    .slice(lastTurn)
    .map((entry) => withResultsCut(entry, room * LAST_TURN_SHARE, canReadMore));
  let from = lastTurn;
  // What is left was said by the model or a user, and cannot be cut without forging it.
  while (weighLoose(tail) > room * (1 - SUMMARY_SHARE)) from += tail.splice(0, 1).length;
  if (from === lastTurn) {
    let weight = weighLoose(transcript.slice(from));
    while (from > 0 && (weight += weighLoose(transcript.slice(from - 1, from))) <= room * LATEST_TURNS_SHARE)
      from -= 1;
  }

  const earlier = transcript.slice(0, from);
  const [dropped, kept] = [
    earlier.filter((entry) => !isTask(entry)),
    [...transcript.slice(from, lastTurn), ...tail],
  ];
  const summaryChars = Math.round(
    Math.min(MAX_SUMMARY_CHARS, Math.max(MIN_SUMMARY_CHARS, room * SUMMARY_SHARE)),
  );
  // A true bound on what is left, so that each compaction is a gain and they cannot go on for ever.
  const after = weighLoose(kept) + (dropped.length > 0 ? summaryChars : 0);
  if (after >= weighLoose(transcript) * (1 - MIN_GAIN)) return undefined;
  return { dropped, pinned: earlier.filter(isTask), kept, summaryChars, capacity };
}

function withResultsCut(entry: TranscriptEntry, maxWeight: number, canReadMore: boolean): TranscriptEntry {
  if (entry.role === 'user') return entry;
  let cut = entry;
  // The cut is made in steps, since a character may take up to six bytes in a request.
  for (let chars = maxWeight; weigh([cut]) > maxWeight && chars >= MIN_RESULT_CHARS; chars *= 0.7) {
    cut = {
      ...entry,
      results: entry.results.map((result) => {
        if (result.text.length <= chars) return result;
        return {
          ...result,
          text:
            cutMiddle(result.text, Math.floor(chars)) +
            (canReadMore && result.id ? readMoreHint(result.id) : ''),
        };
      }),
    };
  }
  return cut;
}

export const SUMMARY_HEADING =
  '[Perdure] Earlier turns no longer fit the context window. This is what happened in them:\n\n';

/** The transcript from here on. */
export function applyCompaction(
  { dropped, pinned, kept, summaryChars }: Compaction,
  summary: string,
): TranscriptEntry[] {
  const summarised: TranscriptEntry[] =
    dropped.length > 0
      ? [
          {
            role: 'user',
            text:
              SUMMARY_HEADING +
              cutToBytes(summary, summaryChars - weigh([{ role: 'user', text: SUMMARY_HEADING }])),
          },
        ]
      : [];
  return [...pinned, ...summarised, ...kept];
}

/** This is how a prompt is weighed. */
export const bytesAsJson = (text: string) => Buffer.byteLength(JSON.stringify(text));

export function cutToBytes(text: string, maxBytes: number): string {
  let cut = text;
  for (let chars = maxBytes; bytesAsJson(cut) > maxBytes && chars > 30; chars *= 0.8)
    cut = cutMiddle(text, Math.floor(chars));
  return cut;
}
