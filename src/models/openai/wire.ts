// How a transcript is spelled in both of OpenAI's protocols.
import type { CallResult, Image } from '../../domain/transcript.js';
import type { ModelCall } from '../provider.js';
import { NO_OUTPUT, NO_TEXT } from '../replay.js';

export function messageText(text: string): string {
  return text.trim() ? text.toWellFormed() : NO_TEXT;
}

export function resultText(result: CallResult | undefined): string {
  const { text = '', isError = false } = result ?? {};
  return (isError ? `Error: ${text}` : text.trim() ? text : NO_OUTPUT).toWellFormed();
}

export function dataUrl(image: Image, call: ModelCall): string {
  return `data:${image.media_type};base64,${call.imageData(image)}`;
}
