// What `perdure verify` is asked, and what it finds.

export interface VerifyOptions {
  /** Default: `./perdure.yaml`, if there is one. */
  config?: string;
  /** As for `perdure serve`. */
  model?: string;
  /** What the config is read with. */
  env?: NodeJS.ProcessEnv;
}

export interface Difference {
  /** The id of the recorded run, which may be a sub-agent's. */
  run_id: string;
  agent: string;
  /** Null if the runs differ in how they begin or end. */
  step: number | null;
  what: 'request' | 'verdict' | 'call' | 'result' | 'outcome';
  /** Which part of `what` differs. */
  part: string;
  recorded: string;
  now: string;
}

/** The result of verifying a recording. `difference` is null if today's run goes the same way. */
export interface Verification {
  steps_compared: number;
  difference: Difference | null;
}
