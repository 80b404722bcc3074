import { randomUUID } from 'node:crypto';
import { durationMs } from '../../domain/scalars.js';
import { getStep, holdsClaim } from '../../runs/journal.js';
import { reasonToStop } from '../../runs/progress.js';
import { waitOnRun } from '../../runs/read/wait.js';
import { Suspended } from '../../runs/script-calls.js';
import type { Services } from '../../runs/services.js';
import type { ClaimedToolStep } from '../../runs/tool-claim.js';
import type { Redact } from '../../domain/redaction.js';
import type { RunChange } from '../../store/run-change.js';
import type { Workspace } from '../../workspace/workspace.js';
import { claude } from './claude.js';
import { codex } from './codex.js';
import type { Dialect } from './dialect.js';
import { type CliName, CliOptions } from './settings.js';

const DIALECTS: Record<CliName, Dialect> = { claude, codex };

/** One life of a CLI's process. */
export class Session {
  readonly id = randomUUID().replaceAll('-', '');
  readonly options: CliOptions;
  readonly dialect: Dialect;
  readonly keepAliveMs: number;
  /** Aborts when the CLI must end. Its reason is what the session then throws. */
  readonly signal: AbortSignal;
  readonly #ending = new AbortController();

  constructor(
    readonly services: Services,
    readonly step: ClaimedToolStep,
    readonly workspace: Workspace,
    readonly redact: Redact,
    attempt: AbortSignal,
  ) {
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
    return this.services.store.changeRun(claim.runId, async (change) => {
      if (reasonToStop(change.run) || !holdsClaim(await getStep(change, claim.step), claim))
        throw new Suspended();
      return make(change);
    });
  }

  /** Throws `Suspended` if it is a person or money that the wait has come to be for, and for too long. */
  async waitFor(read: () => Promise<boolean>): Promise<void> {
    const { store } = this.services;
    const { runId } = this.step.claim;
    const wait = { read, until: Boolean, timeoutMs: this.keepAliveMs, signal: this.signal };
    const run = store.db.selectFrom('runs').select('status').where('id', '=', runId);
    while (!(await waitOnRun(store, runId, wait))) {
      this.signal.throwIfAborted();
      if ((await run.executeTakeFirstOrThrow()).status === 'waiting') throw new Suspended();
    }
  }
}
