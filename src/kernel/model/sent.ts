import type { AgentDefinition, ModelSpec } from '../../domain/definition.js';
import type { Prompt, Sent, Withheld } from '../../domain/prompt.js';
import type { Purpose } from '../../domain/step.js';
import { type Db, type RunRow, unpack } from '../../platform/store/tables.js';
import { definitionOf } from '../journal/definitions.js';
import { findStep } from '../journal/steps.js';
import { loadPastHistory } from '../journal/transcript.js';
import { asOffered } from '../tools/portable-schema.js';
import { showTranscript } from './shown.js';

// Whole prompts would grow with the square of a run's length, so a step keeps only enough to make its own again.

export const listedTools = ({ tools }: AgentDefinition) => tools.filter((tool) => !tool.isUnlisted);

/** An earlier step whose prompt this one begins with. */
export interface Extended {
  step: number;
  entries: number;
}

export function sentOf(
  definition: AgentDefinition,
  {
    purpose,
    prompt,
    maxOutputTokens,
    extended,
    withheld,
  }: { purpose: Purpose; prompt: Prompt; maxOutputTokens: number; extended?: Extended; withheld?: Withheld },
): Sent {
  if (extended)
    return {
      maxOutputTokens,
      own: { after: extended.step, added: prompt.transcript.slice(extended.entries) },
    };
  if (purpose !== 'turn') return { maxOutputTokens, own: prompt };
  const offered = new Set(prompt.tools.map(({ name }) => name));
  const withoutTools = listedTools(definition).flatMap(({ name }) => (offered.has(name) ? [] : [name]));
  return {
    maxOutputTokens,
    ...(withoutTools.length > 0 && { withoutTools }),
    ...(prompt.outputSchema && { hasSchema: true }),
    withheld,
  };
}

export async function promptOf(
  db: Db,
  run: RunRow,
  { step, model, sent }: { step: number; model: ModelSpec; sent: Sent },
): Promise<Prompt> {
  const added = [];
  for (let { own } = sent; own;) {
    if (!('after' in own)) return { ...own, transcript: [...own.transcript, ...added.reverse().flat()] };
    added.push(own.added);
    own = unpack((await findStep(db, run.id, own.after))?.sent ?? null)?.own;
  }
  const definition = await definitionOf(db, run);
  const { transcript } = await loadPastHistory(db, run, step);
  return {
    instructions: definition.instructions,
    tools: listedTools(definition)
      .filter(({ name }) => !sent.withoutTools?.includes(name))
      .map(asOffered),
    transcript: showTranscript(transcript, model, sent.withheld).transcript,
    outputSchema: sent.hasSchema && definition.output_schema,
  };
}
