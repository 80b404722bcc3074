import type { z } from 'zod';
import { check, describeFields } from '../../domain/refusal.js';
import { decide } from '../choice.js';
import type { Director } from '../strategy.js';
import type { PlannerOptions } from './options.js';
import { join } from './wording.js';

const MAX_PROPOSALS = 3;

export interface Proposal<T> {
  key: string;
  shape: z.ZodType<T>;
  instructions: string;
  task: string;
  /** What its shape cannot say. */
  faultOf?: (value: T) => string | undefined;
  /** What a person is asked, if one must approve this value. */
  questionOf: (value: T) => string | false;
}

/** The model proposes, and tries again if the plan's bounds or a person refuse it. Returns the last refusal if it never gets through. */
export async function propose<T>(
  director: Director<PlannerOptions>,
  proposal: Proposal<T>,
): Promise<{ value: T } | { refusal: string }> {
  const { shape, instructions, faultOf } = proposal;
  const refusals: string[] = [];
  while (refusals.length < MAX_PROPOSALS) {
    const key = `${proposal.key}/${refusals.length + 1}`;
    const value = await decide(director, key, shape, {
      instructions,
      task: join(proposal.task, ...refusals),
    });
    const fault = faultOf?.(value);
    const verdict = fault ? { refusal: fault } : await review(director, proposal, key, value);
    if ('value' in verdict) return verdict;
    refusals.push(`You proposed ${JSON.stringify(value)}\nThat was refused: ${verdict.refusal}`);
  }
  return { refusal: refusals.at(-1) ?? '' };
}

/** A person's edit is held to the same bounds as the model's, and comes back to them if it breaks one. */
async function review<T>(
  director: Director<PlannerOptions>,
  { shape, faultOf, questionOf }: Proposal<T>,
  key: string,
  proposed: T,
): Promise<{ value: T } | { refusal: string }> {
  const asked = questionOf(proposed);
  if (!asked) return { value: proposed };
  let gate = { question: asked, value: proposed as unknown };
  for (let round = 1; ; round++) {
    const { ok, output, text } = await director.confirm(`${key}/approve/${round}`, {
      ...gate,
      approvers: director.options.approvers,
      mayFail: true,
    });
    if (!ok) return { refusal: text };
    const edited = check(shape, output ?? gate.value);
    const fault = edited.ok ? faultOf?.(edited.value) : describeFields(edited.errors).join('; ');
    if (edited.ok && !fault) return { value: edited.value };
    gate = { question: `The edit cannot be used (${fault}). ${asked}`, value: output };
  }
}
