import type { Image, TranscriptEntry } from '../domain/transcript.js';
import type { Prompt } from '../domain/prompt.js';

/** Room for what a server's template adds to a prompt, until the server has counted one. */
const TEMPLATE_TOKENS = 1024;
/** The dearest that we know of is gpt-4o-mini's, at about 48,000. */
const MOST_TOKENS_AN_IMAGE = 50_000;
const USUAL_BYTES_A_TOKEN = 4;
const USUAL_TOKENS_AN_IMAGE = 1600;

export interface Size {
  /** No fewer than the UTF-8 bytes of all of its text. */
  bytes: number;
  images: number;
}

/** An earlier prompt, of which the next is an extension, with its model's own count of it. */
export interface Measured extends Size {
  tokens: number;
}

export function imagesOf(entry: TranscriptEntry): Image[] {
  return entry.role === 'user'
    ? (entry.images ?? [])
    : entry.results.flatMap((result) => result.images ?? []);
}

// A transcript's entries are shared from turn to turn, and none is changed once it has been measured.
const sizes = new WeakMap<TranscriptEntry, Size>();

export function sizeOfEntry(entry: TranscriptEntry): Size {
  const size = sizes.get(entry) ?? measure(entry);
  sizes.set(entry, size);
  return size;
}

function measure(entry: TranscriptEntry): Size {
  const sent =
    entry.role === 'user'
      ? entry
      : { ...entry, reply: [entry.reply.text, entry.reply.calls, entry.reply.extra] };
  return { bytes: Buffer.byteLength(JSON.stringify(sent)), images: imagesOf(entry).length };
}

export function sizeOf({ instructions, tools, transcript, outputSchema }: Prompt): Size {
  const offered = tools.map(({ name, description, parameters }) => ({ name, description, parameters }));
  const size = { bytes: Buffer.byteLength(JSON.stringify([instructions, offered, outputSchema])), images: 0 };
  for (const { bytes, images } of transcript.map(sizeOfEntry)) {
    size.bytes += bytes;
    size.images += images;
  }
  return size;
}

/** For money, so never too low: a token is at least a byte, and a prompt only grows at its end. */
export function mostTokens(size: Size, measured: Measured | undefined): number {
  const base =
    measured && measured.bytes <= size.bytes ? measured : { bytes: 0, images: 0, tokens: TEMPLATE_TOKENS };
  return base.tokens + (size.bytes - base.bytes) + (size.images - base.images) * MOST_TOKENS_AN_IMAGE;
}

/** A size as one number: bytes, with each image as the text that would take as much of the window. */
export function weightOf({ bytes, images }: Size): number {
  return bytes + images * USUAL_TOKENS_AN_IMAGE * USUAL_BYTES_A_TOKEN;
}

/** A small prompt is mostly the server's own template, so its count says little about text. */
const TELLING_WEIGHT = 8000;

/** For the window, so a best guess: how much more weight makes one more token. */
function weightPerToken(measured: Measured | undefined): number {
  if (!measured || weightOf(measured) < TELLING_WEIGHT) return USUAL_BYTES_A_TOKEN;
  return Math.min(6, Math.max(1, weightOf(measured) / Math.max(1, measured.tokens)));
}

export function likelyTokens(size: Size, measured: Measured | undefined): number {
  return (
    (measured?.tokens ?? 0) +
    (weightOf(size) - (measured ? weightOf(measured) : 0)) / weightPerToken(measured)
  );
}

/** The inverse of `likelyTokens`. */
export function likelyWeight(tokens: number, measured: Measured | undefined): number {
  return (measured ? weightOf(measured) : 0) + (tokens - (measured?.tokens ?? 0)) * weightPerToken(measured);
}

/** Some local servers drop what does not fit, and answer as if nothing had happened. */
export function looksTruncated(size: Size, reportedTokens: number): boolean {
  return size.bytes > 8000 && reportedTokens < size.bytes / 10;
}
