import type { Withheld } from './prompt.js';

/** What a run remembers between its model steps. Models are given by name. */
export interface Recovery {
  /** The model that is in use in place of the first. */
  fallback?: { model: string; since: number };
  /** For the current step: failures in a row on the current model, and the models that are given up on. */
  failures?: number;
  spent?: string[];
  /** For the current step: what its lost calls have cost, in reservations, and how many were lost past the first whole one. */
  losses?: { reservations: number; beyondOne: number };
  /** For the current step: its attempts that ended in a crash or an error of our own. */
  crashes?: number;
  /** Providers that have lost a call, and so must answer a free request before they are sent another. */
  suspects?: string[];
  /** What each model's provider has refused of the transcript. */
  withheld?: Record<string, Withheld>;
  /** For the current step: what else to try leaving out, if the request is refused again. */
  guesses?: { model: string; left: Withheld[] };
  /** The weight of the smallest prompt that each model has found too long. */
  overflowedAt?: Record<string, number>;
  /** The run repeats a recording of a version that made room only by summaries and cuts. */
  neverClears?: boolean;
  /** Models that have refused the output schema in their protocol's own form. */
  refusedSchema?: string[];
  /** The tools whose schemas each model's provider has refused. */
  refusedTools?: Record<string, string[]>;
  /** The model's own faults, which it is told of and may make only so often in a row. */
  slips?: { kind: 'truncated' | 'invalid_output' | 'paused' | 'bad_tool_call'; count: number };
  /** The repeated turns that the model was last warned of, and at which turn. */
  stuck?: { rut: string; atTurn: number };
  /** The ids of the Temporal servers that the run has been moved away from. */
  formerTemporals?: string[];
  hasWarnedOfTruncation?: boolean;
  hasWarnedOfNoPrice?: boolean;
  /** What was found for the input at that position among the run's messages. */
  briefing?: { position: number; lines: string[] };
  /** The version of the thread's state that a step last recorded. */
  stateVersion?: number;
  /** The hash of the plan that a directed strategy last published. */
  planHash?: string;
  /** The original's model step that a rehearsal last reused, and its own copy. `false` once it has gone its own way. */
  follows?: { original: number; own: number } | false;
  /** On a root run: why a call of its tree could not be paid for from its purse. */
  purseFault?: string;
  /** A rehearsal that began without a workflow has been given one. */
  hasWorkflow?: boolean;
  /** A coding CLI was stopped for lack of money: until a quota has room, or with null until a top-up. */
  pause?: { until: number | null };
}
