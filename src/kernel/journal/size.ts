import type { Prompt, Size } from '../../domain/prompt.js';
import { type Image, type TranscriptEntry, imagesOf } from '../../domain/transcript.js';

/** Room for what a server's template adds to a prompt, until the server has counted one. */
const TEMPLATE_TOKENS = 1024;
const USUAL_BYTES_A_TOKEN = 4;
const USUAL_TOKENS_AN_IMAGE = 1600;

// A bound on an image's tokens. Mistral counts the most for a large one, at a token for each square of 16 pixels.
// Others count up to some 2,300 for any image, however small.
const PATCH_PIXELS = 16;
const BASE_TOKENS_AN_IMAGE = 2500;
/** For an image of unknown size, and for gpt-4o-mini, which counts up to 48,000 of its cheap tokens. */
const MOST_TOKENS_AN_IMAGE = 50_000;

/** An earlier prompt, of which the next is an extension, with its model's own count of it. */
export interface Measured extends Size {
  tokens: number;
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
  const images = imagesOf(entry);
  return {
    bytes: Buffer.byteLength(JSON.stringify(sent)),
    images: images.length,
    imageTokens: images.reduce((sum, image) => sum + mostTokensOf(image), 0),
  };
}

function mostTokensOf({ size }: Image): number {
  if (!size) return MOST_TOKENS_AN_IMAGE;
  return BASE_TOKENS_AN_IMAGE + Math.ceil(size.width / PATCH_PIXELS) * Math.ceil(size.height / PATCH_PIXELS);
}

export function sizeOf({ instructions, tools, transcript, outputSchema }: Prompt, withheld = 0): Size {
  const offered = tools.map(({ name, description, parameters }) => ({ name, description, parameters }));
  const fixedBytes = Buffer.byteLength(JSON.stringify([instructions, offered, outputSchema]));
  const size = { bytes: fixedBytes, images: 0, imageTokens: 0, withheld };
  for (const { bytes, images, imageTokens = 0 } of transcript.map(sizeOfEntry)) {
    size.bytes += bytes;
    size.images += images;
    size.imageTokens += imageTokens;
  }
  return size;
}

/** This bound is used for money, so it is never too low: a token is at least a byte, and a prompt only grows at its end. */
export function mostTokens(size: Size, measured: Measured | undefined, modelId = ''): number {
  const base: Measured = isExtension(size, measured)
    ? measured
    : { bytes: 0, images: 0, tokens: TEMPLATE_TOKENS };
  const ofNewImages = modelId.includes('gpt-4o-mini')
    ? (size.images - base.images) * MOST_TOKENS_AN_IMAGE
    : size.images === base.images
      ? 0
      : (size.imageTokens ?? 0) - (base.imageTokens ?? 0);
  return base.tokens + (size.bytes - base.bytes) + ofNewImages;
}

/** A prompt has at least the tokens that the provider counted in the one that it extends. */
export function leastTokens(size: Size, measured: Measured | undefined): number {
  return isExtension(size, measured) ? measured.tokens : 0;
}

function isExtension(size: Size, measured: Measured | undefined): measured is Measured {
  return (
    measured !== undefined &&
    measured.bytes <= size.bytes &&
    (measured.withheld ?? 0) === (size.withheld ?? 0)
  );
}

/** A size as one number: bytes, with each image as the text that would take as much of the window. */
export function weightOf({ bytes, images }: Size): number {
  return bytes + images * USUAL_TOKENS_AN_IMAGE * USUAL_BYTES_A_TOKEN;
}

/** A small prompt is mostly the server's own template, so its count says little about text. */
const TELLING_WEIGHT = 8000;

/** A best guess at how much more weight makes one more token. It is used for the window, and not for money. */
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
