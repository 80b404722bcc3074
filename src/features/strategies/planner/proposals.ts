// The model proposes a plan or a change to it, which the plan's bounds and a person may refuse.
import type { z } from 'zod';
import type { JsonObject } from '../../../domain/json.js';
import { check, describeFields } from '../../../domain/refusal.js';
import { paragraphs } from '../director.js';
import type { PlannerDirector } from './options.js';
import { describeLooking } from './wording.js';

const MAX_PROPOSALS = 3;
/** A model that is told to stop looking has this many turns to answer. */
const TURNS_TO_ANSWER = 2;

/** What a person is asked about, and what their edit is held to. */
export interface Terms<T> {
  shape: z.ZodType<T>;
  /** Checks what `shape` cannot express. */
  faultOf?: (value: T) => string | undefined;
  /** What a person is asked, if one must approve this value. */
  questionOf: (value: T) => string | false;
}

export interface Proposal<T> extends Terms<T> {
  key: string;
  title: string;
  /** What the model is shown in place of `shape`, which is longer and stricter. */
  schema: JsonObject;
  instructions: string;
  task: string;
  mayLook?: boolean;
}

export type Verdict<T> = { value: T } | { refusal: string };

/** The model tries again if it is refused. Returns the last refusal if it never gets through. */
export async function propose<T>(director: PlannerDirector, proposal: Proposal<T>): Promise<Verdict<T>> {
  const refusals: string[] = [];
  while (refusals.length < MAX_PROPOSALS) {
    const key = `${proposal.key}/${refusals.length + 1}`;
    const output = await askModel(director, {
      ...proposal,
      key,
      title: refusals.length > 0 ? `${proposal.title} (proposal ${refusals.length + 1})` : proposal.title,
      task: paragraphs(proposal.task, ...refusals),
    });
    const read = holdTo(proposal, output);
    const verdict = 'value' in read ? await review(director, proposal, key, read.value) : read;
    if ('value' in verdict) return verdict;
    refusals.push(`You proposed ${JSON.stringify(output)}\nThat was refused: ${verdict.refusal}`);
  }
  return { refusal: refusals.at(-1) ?? '' };
}

/** The model that looks is the one that answers, so a planner that needs no look makes a single call. */
async function askModel<T>(director: PlannerDirector, proposal: Proposal<T>): Promise<unknown> {
  const { key, title, instructions, task, schema: outputSchema, mayLook } = proposal;
  const work = { title, instructions, task, outputSchema };
  const turns = director.options.look_turns;
  const hasTools = director.tools.some((name) => name !== 'delegate');
  if (!mayLook || !hasTools || turns === 0 || director.isFromFirstRelease)
    return (await director.think(key, work)).output;

  const looked = await director.act(key, {
    ...work,
    instructions: paragraphs(instructions, describeLooking(turns)),
    readOnly: true,
    withStatus: true,
    maxTurns: turns + TURNS_TO_ANSWER,
    mayFail: true,
  });
  if (looked.ok) return looked.output;
  // A model that would not stop looking must answer from what it has seen.
  const unaided = { ...work, title: `${title} (without tools)`, evidenceOf: [looked.step] };
  return (await director.think(`${key}/without-tools`, unaided)).output;
}

/** A person's edit is held to the same bounds as the model's, and comes back to them if it breaks one. */
export async function review<T>(
  director: PlannerDirector,
  terms: Terms<T>,
  key: string,
  proposed: T,
): Promise<Verdict<T>> {
  const asked = terms.questionOf(proposed);
  if (!asked) return { value: proposed };
  let gate = { question: asked, value: proposed as unknown };
  for (let round = 1; ; round++) {
    const { ok, output, text } = await director.confirm(`${key}/approve/${round}`, {
      ...gate,
      approvers: director.options.approvers,
      mayFail: true,
    });
    if (!ok) return { refusal: text };
    const edited = holdTo(terms, output ?? gate.value);
    if ('value' in edited) return edited;
    gate = { question: `The edit cannot be used (${edited.refusal}). ${asked}`, value: output };
  }
}

function holdTo<T>({ shape, faultOf }: Terms<T>, given: unknown): Verdict<T> {
  const checked = check(shape, given);
  if (!checked.ok) return { refusal: describeFields(checked.errors).join('; ') };
  const fault = faultOf?.(checked.value);
  return fault ? { refusal: fault } : { value: checked.value };
}
