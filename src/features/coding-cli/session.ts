import { randomUUID } from 'node:crypto';
import type { Redact } from '../../domain/redaction.js';
import { durationMs } from '../../domain/scalars.js';
import {
  type ClaimedToolStep,
  type Execution,
  type ModelSteps,
  Suspended,
  type ToolSteps,
  getStep,
  holdsClaim,
  isHeldUp,
  reasonToStop,
  waitOnRun,
} from '../../kernel/index.js';
import type { RunChange, Store } from '../../platform/store/store.js';
import type { Workspace } from '../../platform/workspace/workspaces.js';
import { claude } from './claude.js';
import { codex } from './codex.js';
import type { Dialect } from './dialect.js';
import { type CliName, CliOptions } from './settings.js';

const DIALECTS: Record<CliName, Dialect> = { claude, codex };

/** One run of a CLI's process, from its start to its exit. */
export class Session {
  readonly id = randomUUID().replaceAll('-', '');
  readonly options: CliOptions;
  readonly dialect: Dialect;
  readonly keepAliveMs: number;
  /** Aborts when the CLI must end. Its reason is what the session then throws. */
  readonly signal: AbortSignal;
  readonly #ending = new AbortController();
  readonly step: ClaimedToolStep;
  readonly workspace: Workspace;
  readonly redact: Redact;

  constructor(
    readonly store: Store,
    readonly modelSteps: ModelSteps,
    readonly toolSteps: ToolSteps,
    readonly execution: Execution,
  ) {
    const { step, workspace, secrets, signal: attempt } = execution;
    if (!workspace) throw new Error('A session needs the workspace.');
    this.step = step;
    this.workspace = workspace;
    this.redact = secrets.redact;
    this.options = CliOptions.parse(step.definition.options);
    this.dialect = DIALECTS[this.options.cli];
    this.keepAliveMs = durationMs(this.options.keep_alive);
    this.signal = AbortSignal.any([attempt, this.#ending.signal]);
  }

  end(reason: unknown): void {
    this.#ending.abort(reason);
  }

  /** A change to the run that an attempt may make only while it has not been overtaken. */
  change<T>(make: (change: RunChange) => Promise<T>): Promise<T> {
    const { claim } = this.step;
    return this.store.changeRun(claim.runId, async (change) => {
      if (reasonToStop(change.run) || !holdsClaim(await getStep(change, claim.step), claim))
        throw new Suspended();
      return make(change);
    });
  }

  /** Waits until `read` is true. Throws `Suspended` if the run waits past `keep_alive`. */
  async waitFor(read: () => Promise<boolean>): Promise<void> {
    const { runId } = this.step.claim;
    const wait = { read, until: Boolean, timeoutMs: this.keepAliveMs, signal: this.signal };
    while (!(await waitOnRun(this.store, runId, wait))) {
      this.signal.throwIfAborted();
      if (await isHeldUp(this.store.db, runId)) throw new Suspended();
    }
  }
}
