// A rehearsal is a run that changes nothing outside itself. Its original is the run whose results it may reuse.
import { z } from 'zod';
import { AgentSettings } from './agent.js';
import { AllowanceSettings } from './allowance.js';
import { Effect } from './definition.js';
import { JsonObject } from './json.js';
import { Name } from './scalars.js';
import type { VerdictKind } from './step.js';

/** How a rehearsal is made. Each run of its tree has a copy. */
export interface RehearsalTerms {
  /** For a replay: the original's calls before this step have been copied, and so are used up. */
  fromStep?: number;
  /** It does the original's task again from the start, so it gets the messages that the original got later. */
  isFromStart?: boolean;
  /** The original's replies are reused for as long as the model would be asked the same. */
  reusesReplies?: boolean;
  /** The model is asked what it would do about a call that is newly denied, or no longer denied. */
  playsOutVerdicts?: boolean;
  /** A read of anything outside the run is not made unless the original made it, and then it is reused. */
  hasOnlyRecordedReads?: boolean;
  /** Added to the time that the model is told, and that allowances count by. */
  clockShiftMs?: number;
  /** Rehearsals with the same name here draw on allowances together, and as though no real run had. */
  allowanceGroup?: string;
  /** The id of the candidate that amends the config. */
  candidate?: string;
}

/** What a rehearsal notes on a step. */
export interface Rehearsed {
  /** What a real run would have done about the call. */
  verdict?: VerdictKind;
  reason?: string;
  /** The call was not made, and the model has been told to go on. */
  isHeld?: boolean;
}

export const NO_ANSWER = 'This run is a rehearsal, and no answer to this is on record. None will come.';

/** The error code of a rehearsal that has followed its original to where that was cancelled. */
export const ORIGINAL_CANCELLED = 'original_cancelled';

const CandidateTool = z.strictObject({
  description: z.string(),
  parameters: JsonObject,
  effect: Effect.optional().describe('A deployed tool’s can be made stricter, and no looser'),
  requires_approval: z.boolean().default(false),
  request_hash: z
    .string()
    .max(128)
    .optional()
    .describe('Set by the command line, so that it is warned if the deployed `url` or `bind` is another'),
});

/** The parts of a config that can be tried without being deployed. They are data, and hold no address or code. */
export const Candidate = z.strictObject({
  agents: z.record(Name, AgentSettings).default({}).describe('Each replaces the deployed agent of its name'),
  models: z.record(Name, JsonObject).default({}).describe('As in the config, on the service’s providers'),
  tools: z
    .record(Name, CandidateTool)
    .default({})
    .describe('A tool that is not deployed with these parameters is offered, and never called'),
  allowances: z.record(Name, AllowanceSettings).optional().describe('In place of all the deployed ones'),
});
export type Candidate = z.infer<typeof Candidate>;
