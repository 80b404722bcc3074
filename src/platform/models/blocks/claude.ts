import { createHash } from 'node:crypto';
import { stringify } from 'safe-stable-stringify';
import { z } from 'zod';
import type { Effort } from '../../../domain/definition.js';
import { type JsonObject, isJsonObject } from '../../../domain/json.js';
import type { TranscriptEntry } from '../../../domain/transcript.js';
import type { ModelCall } from '../provider.js';

interface Claude {
  family: string;
  version: number;
}

const MIN_THINKING_TOKENS = 1024;
/** The rest of the output cap is left for the answer. */
const MAX_THINKING_SHARE = 0.75;
const THINKING_TOKENS: Record<Effort, number> = {
  none: 0,
  minimal: MIN_THINKING_TOKENS,
  low: 2048,
  medium: 8192,
  high: 16_384,
  xhigh: 32_768,
  max: Number.MAX_SAFE_INTEGER,
};

const BudgetedThinking = z.looseObject({ type: z.literal('enabled'), budget_tokens: z.number() });

/** Reads ids such as `claude-3-7-sonnet-latest` and `us.anthropic.claude-opus-4-20250514-v1:0`. */
export function identifyClaude(modelId: string): Claude | undefined {
  const name = /claude-(.+)/.exec(modelId)?.[1];
  if (name === undefined) return undefined;
  const [, major, minor = '0'] = /(?<!\d)(\d)(?!\d)(?:[-.](\d)(?!\d))?/.exec(name) ?? [];
  // A name with no number is a preview, and so is new.
  return {
    family: /[a-z]{2,}/.exec(name)?.[0] ?? '',
    version: major ? Number(`${major}.${minor}`) : Infinity,
  };
}

/** Claude's own request fields, with `effort` laid over them and any thinking budget made to fit. */
export function withThinking(
  fields: JsonObject,
  turn: { modelId: string; effort: Effort | undefined; maxOutputTokens: number; beganUnthinking: boolean },
): JsonObject {
  const asked = turn.effort ? thinkingFor(turn.effort, identifyClaude(turn.modelId)) : {};
  const { thinking, ...rest } = mergeFields(fields, { output_config: asked.output_config });
  const wanted = turn.effort ? asked.thinking : thinking;
  const budgeted = BudgetedThinking.safeParse(wanted).data;
  if (!budgeted) return wanted ? { ...rest, thinking: wanted } : rest;

  const tokens = Math.min(budgeted.budget_tokens, Math.floor(turn.maxOutputTokens * MAX_THINKING_SHARE));
  // Thinking on a budget cannot be switched on in the middle of a tool loop.
  if (tokens < MIN_THINKING_TOKENS || turn.beganUnthinking) return rest;
  return { ...rest, thinking: { ...budgeted, budget_tokens: tokens } };
}

/** Lays each of `sections` over the object of that name in `fields`. */
export function mergeFields(
  fields: JsonObject,
  sections: Record<string, JsonObject | undefined>,
): JsonObject {
  const merged = { ...fields };
  for (const [name, section] of Object.entries(sections)) {
    if (section) merged[name] = { ...(isJsonObject(fields[name]) && fields[name]), ...section };
  }
  return merged;
}

function thinkingFor(effort: Effort, claude?: Claude): { thinking?: JsonObject; output_config?: JsonObject } {
  if (claude && claude.version < 3.7) return {};
  if (!claude || claude.version < 4.6) {
    return { thinking: { type: 'enabled', budget_tokens: THINKING_TOKENS[effort] } };
  }
  const adaptive = (level: Effort) => ({ thinking: { type: 'adaptive' }, output_config: { effort: level } });
  if (effort === 'none') {
    if (claude.version < 5) return {};
    // The later models refuse `disabled`.
    const canStop = claude.version === 5 && ['opus', 'sonnet'].includes(claude.family);
    return canStop ? { thinking: { type: 'disabled' } } : adaptive('low');
  }
  if (effort === 'minimal') return adaptive('low');
  return adaptive(effort === 'xhigh' && claude.version < 4.7 ? 'high' : effort);
}

/**
 * From version 5.1, Claude refuses a thinking block if anything before it has changed, as it has after
 * a compaction or under other instructions. So a reply notes a digest of the prompt that led to it.
 * Item `n` is the digest of all that precedes entry `n`, and the last is that of the whole prompt.
 * A model that makes no such check gets none.
 */
export function prefixDigests({ model, prompt }: ModelCall): string[] {
  if ((identifyClaude(model.id)?.version ?? 0) < 5.1) return [];
  const tools = prompt.tools.map(({ name, description, parameters }) => [name, description, parameters]);
  const hash = createHash('sha256');
  return [[prompt.instructions, tools, model.params.tools], ...prompt.transcript.map(contentOf)].map((item) =>
    hash.update(stringify(item)).copy().digest('base64url'),
  );
}

function contentOf(entry: TranscriptEntry): unknown[] {
  if (entry.role === 'user') return [entry.text, entry.images ?? []];
  const results = entry.results.map(({ text, isError, images = [] }) => [text, isError, images]);
  return [entry.reply.text, entry.reply.calls, results];
}
