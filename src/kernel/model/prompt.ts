import { type Compaction, planClearing, planCompaction } from './compaction.js';
import { showTranscript } from './shown.js';
import {
  leastTokens,
  likelyTokens,
  likelyWeight,
  type Measured,
  mostTokens,
  sizeOf,
  sizeOfEntry,
  weightOf,
} from '../journal/size.js';
import { summaryPrompt } from './summary.js';
import type { AgentDefinition, ModelSpec, ToolSpec } from '../../domain/definition.js';
import type { Recovery } from '../../domain/recovery.js';
import type { TranscriptEntry } from '../../domain/transcript.js';
import type { PlannedCall } from '../../domain/budget.js';
import type { Prompt, Size, Withheld } from '../../domain/prompt.js';
import { asOffered } from '../tools/portable-schema.js';
import type { History } from '../journal/transcript.js';
import { listedTools } from './sent.js';

/** Our count of tokens is a guess, so compaction starts short of the limit. */
const SAFE_SHARE = 0.9;
const SHARE_OF_AN_OVERFLOW = 0.8;
const MIN_OUTPUT_TOKENS = 512;

export interface NextCall extends PlannedCall {
  prompt: Prompt;
  size: Size;
  /** A best guess, where `inputTokens` is a bound. */
  likelyInputTokens: number;
  withheld?: Withheld;
  /** If it is set, this call is for its summary. */
  compaction?: Compaction;
}

/** The next turn, or first a summary if that would not fit the window. */
export function planCall(
  definition: AgentDefinition,
  model: ModelSpec,
  history: History,
  recovery: Recovery,
  status: TranscriptEntry[],
  withTraits = (tool: ToolSpec) => tool,
): NextCall {
  const { instructions, output_schema: schema } = definition;
  const tools = listedTools(definition)
    .filter(({ name }) => !recovery.refusedTools?.[model.name]?.includes(name))
    .map(asOffered);
  const isNative =
    model.structured_output === 'always' ||
    (model.structured_output === 'without_tools' && tools.length === 0);
  const withheld = recovery.withheld?.[model.name];
  const shown = showTranscript(history.transcript, model, withheld);
  const prompt: Prompt = {
    instructions,
    tools,
    transcript: [...shown.transcript, ...status],
    outputSchema: isNative && !recovery.refusedSchema?.includes(model.name) ? schema : undefined,
  };
  // Another model's count says nothing of this one's.
  const measured = history.measured?.model === model.name ? history.measured : undefined;
  const size = sizeOf(prompt, shown.withheld);
  const capacity = capacityOf(model, measured, recovery.overflowedAt?.[model.name]);
  // A summary is followed by a new status, so this one takes room but is no part of what can be gained.
  const room = status.reduce((left, entry) => left - weightOf(sizeOfEntry(entry)), capacity);
  const whole = { ...prompt, transcript: history.transcript };
  const toolNamed = (name: string) => {
    const tool = tools.find((each) => each.name === name);
    return tool && withTraits(tool);
  };
  const compaction =
    weightOf(size) > capacity &&
    ((!recovery.neverClears && planClearing(whole, room, toolNamed)) || planCompaction(whole, room));
  if (!compaction) return { ...callOf(model, prompt, size, measured), withheld };
  return { ...planAside(model, summaryPrompt(compaction)), compaction };
}

/** A call with a prompt of its own, outside the transcript. */
export function planAside(model: ModelSpec, prompt: Prompt): NextCall {
  return callOf(model, prompt, sizeOf(prompt), undefined);
}

/** Whether a prompt that the model has found too long can be made to fit. */
export function canShrink({ prompt, size }: NextCall): boolean {
  return planCompaction(prompt, weightOf(size) * SHARE_OF_AN_OVERFLOW) !== undefined;
}

function capacityOf(
  { context_window: window, max_output_tokens }: ModelSpec,
  measured: Measured | undefined,
  overflowedAt = Infinity,
): number {
  const tokens = window === null ? Infinity : (window - Math.min(max_output_tokens, window / 4)) * SAFE_SHARE;
  return Math.min(likelyWeight(tokens, measured), overflowedAt * SHARE_OF_AN_OVERFLOW);
}

export function callOf(
  model: ModelSpec,
  prompt: Prompt,
  size: Size,
  measured: Measured | undefined,
): NextCall {
  const likelyInputTokens = likelyTokens(size, measured);
  // Some servers refuse a request whose prompt and output cap together pass the window.
  const roomLeft = (model.context_window ?? Infinity) - likelyInputTokens / SAFE_SHARE;
  const outputTokens = Math.min(model.max_output_tokens, Math.max(MIN_OUTPUT_TOKENS, Math.floor(roomLeft)));
  const mostRoomLeft = Math.max(0, (model.context_window ?? Infinity) - leastTokens(size, measured));
  return {
    prompt,
    size,
    likelyInputTokens,
    price: model.price,
    inputTokens: mostTokens(size, measured, model.id),
    outputTokens,
    uncappedTokens: model.uncapped_output_tokens && Math.min(model.uncapped_output_tokens, mostRoomLeft),
  };
}
