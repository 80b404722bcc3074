// Failed runs and failed calls, and how those with one cause are told from the rest.
import { z } from 'zod';
import { OrdinalPageQuery } from './page.js';
import { RunFilter } from './run.js';
import { Timestamp } from './scalars.js';
import { cutMiddle, sliceText } from './text.js';

const MAX_MESSAGE_CHARS = 1000;
const MAX_SHAPE_CHARS = 200;
/** A model may ask for a tool by any name at all. */
const MAX_TOOL_CHARS = 128;

export const FailureKind = z.enum(['run', 'call']);
export type FailureKind = z.infer<typeof FailureKind>;

export const FailureQuery = RunFilter.omit({ parent_run_id: true }).extend(OrdinalPageQuery.shape);
export type FailureQuery = z.infer<typeof FailureQuery>;

export const FailureGroup = z.object({
  id: z.string().describe('The same for as long as failures are alike'),
  kind: FailureKind.describe('Whether the run failed, or only a call, whose error the model then read'),
  agent: z.string().describe('Of the run that was submitted, also if a sub-agent made the call'),
  code: z.string().describe('A run’s error code; for a call, `tool_error` or `tool_unavailable`'),
  tool: z.string().nullable(),
  shape: z.string().describe('The start of the message, with `*` for ids, numbers, paths and quoted names'),
  message: z.string().describe('That of the latest failure'),
  count: z.int().describe('How many failures'),
  runs: z.int().describe('In how many runs'),
  first_at: Timestamp,
  last_at: Timestamp,
  run_ids: z.array(z.string()).describe('The latest of those runs, at most 100'),
});
export type FailureGroup = z.infer<typeof FailureGroup>;

/** What is left of a message without the parts that differ each time. A change to it starts new groups. */
export function shapeOf(message: string): string {
  const shape = sliceText(message, 0, MAX_MESSAGE_CHARS)
    .text.replace(/\s+/g, ' ')
    // In JSON everything is quoted, so what stands beside a colon is kept.
    .replace(/(?<![\w:]|": )(["'`])[^\s"'`]+\1(?![\w:])/g, '$1*$1')
    .replace(/[\p{L}\p{N}_@/\\.%+=?&#~-]+/gu, (word, at: number, text: string) => {
      const isStatus = /^\d{3}\.?$/.test(word) && text.endsWith('HTTP ', at);
      return !isStatus && /[\p{N}@/\\]/u.test(word) ? '*' : word;
    });
  return sliceText(shape.trim(), 0, MAX_SHAPE_CHARS).text;
}

export interface Failed {
  kind: FailureKind;
  agent: string;
  code: string;
  tool: string | null;
  message: string;
}

/** A failure as it is kept: cut to size, and with the text that all of its group have in common. */
export function classify({ kind, agent, code, ...failed }: Failed) {
  const tool = failed.tool === null ? null : sliceText(failed.tool, 0, MAX_TOOL_CHARS).text;
  const shape = shapeOf(failed.message);
  const likeness = JSON.stringify([kind, agent, code, tool, shape]);
  return { tool, shape, message: cutMiddle(failed.message, MAX_MESSAGE_CHARS), likeness };
}
