/** What a run keeps in mind between its model steps. Models are given by name. */
export interface Recovery {
  /** The model that is in use in place of the first. */
  fallback?: { model: string; since: number };
  /** For the current step: failures in a row on the current model, and the models that are given up on. */
  failures?: number;
  spent?: string[];
  /** The weight of the smallest prompt that each model has found too long. */
  overflowedAt?: Record<string, number>;
  /** Models that have refused the output schema in their protocol's own form. */
  refusedSchema?: string[];
  /** The tools whose schemas each model's provider has refused. */
  refusedTools?: Record<string, string[]>;
  /** The model's own faults, which it is told of and may make only so often in a row. */
  slips?: { kind: 'truncated' | 'invalid_output' | 'paused' | 'bad_tool_call'; count: number };
  /** The rut that the model was last warned of, and after how many turns. */
  stuck?: { rut: string; atTurn: number };
  hasWarnedOfTruncation?: boolean;
  /** What was found for the input at that position among the run's messages. */
  briefing?: { position: number; lines: string[] };
  /** The version of the thread's state that a step last recorded. */
  stateVersion?: number;
  /** Of what a directed strategy last published. */
  planHash?: string;
  /** A coding CLI was stopped for lack of money: until a quota has room, or with null until a top-up. */
  pause?: { until: number | null };
}
