// A transcript keeps everything. This decides what of it one model is sent.
import { DEFAULT_MAX_IMAGES, type ModelSpec } from '../../domain/definition.js';
import type { Withheld } from '../../domain/prompt.js';
import { type Image, type TranscriptEntry, imagesOf } from '../../domain/transcript.js';
import { MAX_REQUEST_IMAGE_BYTES } from '../../platform/models/images.js';

// The model is told that there was an image, so that it does not describe what it never saw.
const NOTES = {
  blind: 'cannot be shown to this model',
  refused: 'cannot be shown: the provider refused it, or it is no longer stored',
  crowdedOut: 'no longer shown, to make room for newer ones',
};
type Reason = keyof typeof NOTES;

export interface Shown {
  transcript: TranscriptEntry[];
  /** How many images and pieces of reasoning are left out. While it stays the same, a prompt only grows at its end. */
  withheld: number;
}

export function showTranscript(
  transcript: TranscriptEntry[],
  model: Pick<ModelSpec, 'images' | 'max_images'>,
  { images: refused = [], reasoningBefore = 0 }: Withheld = {},
): Shown {
  const reasons = new Map<Image, Reason>();
  for (const image of transcript.flatMap(imagesOf)) {
    if (!model.images) reasons.set(image, 'blind');
    else if (refused.includes(image.hash)) reasons.set(image, 'refused');
  }
  const maxImages = model.max_images ?? DEFAULT_MAX_IMAGES;
  for (const image of crowdedOut(transcript, maxImages, reasons)) reasons.set(image, 'crowdedOut');

  // A model that takes no images is never sent one, so leaving out a new one changes nothing that came before.
  let withheld = model.images ? reasons.size : 0;
  const shown = transcript.map((entry, index) => {
    const seen = imagesOf(entry).some((image) => reasons.has(image)) ? withNotes(entry, reasons) : entry;
    if (index >= reasoningBefore || !hasReasoning(seen)) return seen;
    withheld += 1;
    return withoutReasoning(seen);
  });
  return { transcript: shown, withheld };
}

/**
 * The oldest images, once there are more than one request may hold. Each removal changes the cached start of
 * the prompt, so it frees half of the room at once. The task's own images go last, and then the newest.
 */
function crowdedOut(transcript: TranscriptEntry[], maxImages: number, hidden: Map<Image, Reason>): Image[] {
  const removed: Image[] = [];
  const ofTask: Image[] = [];
  const others: Image[] = [];
  const load = () => {
    const held = [...ofTask, ...others];
    const bytes = held.reduce((sum, { size }) => sum + (size?.bytes ?? 0), 0);
    return Math.max(held.length / maxImages, bytes / MAX_REQUEST_IMAGE_BYTES);
  };
  for (const entry of transcript) {
    const added = imagesOf(entry).filter((image) => !hidden.has(image));
    if (added.length === 0) continue;
    const isTask = entry.role === 'user' && entry.isTask === true;
    (isTask ? ofTask : others).push(...added);
    if (load() <= 1) continue;
    const newest = isTask ? 0 : added.length;
    while (load() > 0.5 && others.length > newest) removed.push(...others.splice(0, 1));
    while (load() > 1)
      removed.push(...(others.length > 1 || ofTask.length === 0 ? others : ofTask).splice(0, 1));
  }
  return removed;
}

function withNotes(entry: TranscriptEntry, reasons: Map<Image, Reason>): TranscriptEntry {
  const noted = <Part extends { text: string; images?: Image[] }>(part: Part): Part => {
    const { images = [] } = part;
    const kept = images.filter((image) => !reasons.has(image));
    const notes = Object.entries(NOTES).flatMap(([reason, note]) => {
      const count = images.filter((image) => reasons.get(image) === reason).length;
      return count > 0 ? [`[${count} image(s) here ${note}.]`] : [];
    });
    return { ...part, text: [part.text, ...notes].join('\n'), images: kept.length > 0 ? kept : undefined };
  };
  return entry.role === 'user' ? noted(entry) : { ...entry, results: entry.results.map(noted) };
}

type Turn = Extract<TranscriptEntry, { role: 'assistant' }>;

/** Whether it holds more than text and calls: reasoning, or signatures, in its provider's own form. */
export function hasReasoning(entry: TranscriptEntry): entry is Turn {
  return entry.role === 'assistant' && [entry.reply, ...entry.reply.calls].some(({ extra }) => extra);
}

function withoutReasoning(turn: Turn): Turn {
  const calls = turn.reply.calls.map((call) => ({ ...call, extra: undefined }));
  return { ...turn, reply: { ...turn.reply, extra: undefined, calls } };
}
