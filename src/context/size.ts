import type { Image, TranscriptEntry } from '../domain/transcript.js';
import type { Prompt } from '../models/provider.js';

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

export function sizeOfEntry(entry: TranscriptEntry): Size {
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

/** For the window, so a best guess: how much weight this model gets into a token. */
export function weightPerToken(measured: Measured | undefined): number {
  return measured
    ? Math.min(6, Math.max(1, weightOf(measured) / Math.max(1, measured.tokens)))
    : USUAL_BYTES_A_TOKEN;
}

/** Some local servers drop what does not fit, and answer as if nothing had happened. */
export function looksTruncated(size: Size, reportedTokens: number): boolean {
  return size.bytes > 8000 && reportedTokens < size.bytes / 10;
}
