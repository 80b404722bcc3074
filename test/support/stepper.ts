// Takes runs through their steps in this process, one at a time, so that a test can act between any two.
import { writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { stringify } from 'yaml';
import type { LoadedConfig } from '../../src/app/config/config.js';
import { loadConfig } from '../../src/app/config/load.js';
import { findRun } from '../../src/kernel/journal/runs.js';
import { ROOT_CALLER } from '../../src/kernel/tenants/keys.js';
import { listApprovals } from '../../src/kernel/views/approvals.js';
import { getRun } from '../../src/kernel/views/runs.js';
import { listSteps } from '../../src/kernel/views/steps.js';
import { type Database, createDatabase } from './databases.js';
import { type Services, wire, isCurrent } from './in-process.js';
import type { Task } from './outside.js';
import { type Defer, scratchDir } from './scratch.js';

export class Stepper {
  services!: Services;
  readonly dir: string;
  readonly env: NodeJS.ProcessEnv = {
    PATH: process.env.PATH,
    MODEL_KEY: 'a-model-key',
    PERDURE_VAULT_KEY: 'ab'.repeat(32),
  };
  readonly #live = {} as { current: LoadedConfig };
  readonly #nextSteps = new Map<string, number>();
  #onMail = (_runId: string) => {};

  constructor(
    private readonly defer: Defer,
    public config: any,
  ) {
    this.dir = scratchDir(defer);
  }

  /** Gives every agent a tool of the user's own. `source` is what `defineTool` takes. */
  module(name: string, source: string): this {
    const path = join(this.dir, `${name}.mjs`);
    writeFileSync(
      path,
      `import { ToolError, ToolUnavailable, defineTool, z } from 'perdure';\nexport default defineTool(${source});`,
    );
    this.config.tools[name] = { type: 'module', path };
    for (const agent of Object.values<any>(this.config.agents))
      agent.tools = [...new Set([...agent.tools, name])];
    return this;
  }

  async reload(): Promise<void> {
    const path = join(this.dir, 'perdure.yaml');
    writeFileSync(path, stringify(this.config, { aliasDuplicateObjects: false }));
    const before = this.#live.current;
    this.#live.current = await loadConfig({
      path,
      dataDir: dirname(path),
      env: this.env,
      needsCredentials: true,
      servesApi: true,
    });
    if (before) before.close();
    else this.defer(() => this.#live.current.close());
  }

  async open(database: Database = 'SQLite'): Promise<this> {
    await this.reload();
    const env = { ...this.env, DATABASE_URL: await createDatabase(database, this.defer) };
    this.services = await wire(this.defer, this.#live, this.dir, env);
    this.services.store.listen({ onMail: (runId) => this.#onMail(runId) });
    return this;
  }

  submit = (task: Task, fields: object = {}, caller = ROOT_CALLER) =>
    this.services.submissions.submit(caller, { agent: 'clerk', input: task.input, ...fields });
  replay = (runId: string, body: object = {}, caller = ROOT_CALLER) =>
    this.services.replays.replay(caller, { runId, ...body });
  steps = async (runId: string): Promise<any[]> =>
    (await listSteps(this.services.store.db, 'default', runId, { limit: 1000, cursor: 0 })).data;
  approvals = async (run_id: string): Promise<any[]> =>
    (await listApprovals(this.services.store.db, 'default', { run_id, limit: 1000 })).data;
  pending = async (runId: string) =>
    (await this.approvals(runId)).filter(({ status }) => status === 'pending');
  model = (runId: string, step: number) =>
    this.services.modelSteps.run({ runId, step }, new AbortController().signal, isCurrent);
  tool = (runId: string, step: number) =>
    this.services.toolSteps.run({ runId, step }, new AbortController().signal, isCurrent);

  view = (runId: string): Promise<any> => getRun(this.services.store, 'default', runId);

  /** Submits a task to `free`, and makes its first model call. Its calls are then the steps from 2 on. */
  async begin(task: Task, fields: object = {}, caller = ROOT_CALLER): Promise<string> {
    const runId = await this.submit(task, { agent: 'free', ...fields }, caller);
    await this.model(runId, 1);
    return runId;
  }

  /** Attempts a call until it has a verdict that a workflow would not answer by trying again at once. */
  async settle(runId: string, step = 2): Promise<any> {
    for (;;) {
      const verdict: any = await this.tool(runId, step);
      if (verdict.kind !== 'retry' && verdict.retryAfterMs !== 0) return verdict;
    }
  }

  /** Ends a call, and returns its step. */
  async ended(runId: string, step = 2): Promise<any> {
    const verdict = await this.settle(runId, step);
    if (verdict.kind !== 'done') throw new Error(`The call has not ended: ${JSON.stringify(verdict)}`);
    return (await this.steps(runId)).find((each) => each.step === step);
  }

  async cancel(runId: string): Promise<void> {
    await this.services.steering.cancel(ROOT_CALLER, runId);
    await this.services.finalizer.finalize(runId, { status: 'cancelled' });
  }

  /** Empties the outbox, and returns the wake-ups that were in it as `[run, step]`. */
  async takeWakeUps(): Promise<[string, number | undefined][]> {
    const rows = await this.services.store.db.deleteFrom('outbox').returningAll().execute();
    const mail = rows.map(({ run_id, message }) => ({ run_id, ...JSON.parse(message) }));
    return mail.filter(({ kind }) => kind === 'wake').map(({ run_id, step }) => [run_id, step]);
  }

  async decide(approval: { id: string; run_id: string }, decision: any): Promise<void> {
    let settling: Promise<unknown> | undefined;
    this.#onMail = () =>
      (settling ??= this.services.decisions.settle({
        runId: approval.run_id,
        approvalId: approval.id,
        signal: {},
      }));
    await this.services.decisions
      .decide(ROOT_CALLER, { approvalId: approval.id, decision })
      .finally(() => (this.#onMail = () => {}));
    await settling;
  }

  /** Goes on until the run has ended or waits for approvals, and returns those. */
  async advance(runId: string): Promise<any[]> {
    let step =
      this.#nextSteps.get(runId) ?? (await findRun(this.services.store.db, 'default', runId)).first_step;
    for (;;) {
      this.#nextSteps.set(runId, step);
      const verdict: any = await this.model(runId, step);
      if (verdict.kind === 'answer' || verdict.kind === 'stopped') {
        await this.services.finalizer.finalize(
          runId,
          verdict.outcome ?? { status: 'completed', step: verdict.step },
        );
        return [];
      }
      if (verdict.nextStep === undefined) throw new Error(`The run cannot go on: ${JSON.stringify(verdict)}`);
      for (const call of verdict.calls ?? []) while ((await this.tool(runId, call.step)).kind === 'retry');
      const pending = await this.pending(runId);
      if (pending.length > 0) return pending;
      step = verdict.nextStep;
    }
  }

  /** Submits a task that is to end with nobody asked. */
  async complete(task: Task, fields: object = {}): Promise<string> {
    const runId = await this.submit(task, fields);
    const [asked] = await this.advance(runId);
    if (asked) throw new Error(`It waits for ${JSON.stringify(asked)}`);
    return runId;
  }
}
