import { Injectable } from '@nestjs/common';
import { Refusal, describeFields } from '../../../domain/refusal.js';
import { durationMs } from '../../../domain/scalars.js';
import { fillHeaders, lookupFor } from '../../../domain/template.js';
import { cutMiddle, messageOf } from '../../../domain/text.js';
import { type CallContext, OutcomeUnknown, ToolUnavailable } from '../../../domain/tool.js';
import {
  type Config,
  type Execution,
  type ExecutorResult,
  LiveConfig,
  type Park,
  Vault,
  contextOf,
} from '../../../kernel/index.js';
import { describeOutput, readOutput, requireOutputSchema } from '../../../platform/checks/output.js';
import { Log } from '../../../platform/service/log.js';
import { Store } from '../../../platform/store/store.js';
import { type RemoteTaskRow, pack, unpack } from '../../../platform/store/tables.js';
import { type RemoteAgentSettings, remoteAgents } from '../settings.js';
import { RemoteDelegation } from '../tools.js';
import type { Reading, RemoteAgent } from './client.js';
import { findRemoteTask, saveRemoteTask, updateRemoteTask } from './tasks.js';

const AT_ONCE = 20;
const MAX_TRIES = 10;
const RETRY_MS = 120_000;
const MIN_POLL_MS = 200;
const MAX_POLL_MS = 15_000;
const MAX_ERROR_CHARS = 1000;

/** Sends tasks to remote agents, polls them, and cancels those that are no longer wanted. */
@Injectable()
export class RemoteAgents {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly vault: Vault,
    private readonly log: Log,
  ) {}

  send(execution: Execution, name: string): Promise<ExecutorResult | Park> {
    return new RemoteCall(this.store, execution, name).send();
  }

  async poll(execution: Execution): Promise<ExecutorResult | Park> {
    const { tenant, idempotencyKey } = execution.step;
    const task = await findRemoteTask(this.store.db, tenant, idempotencyKey);
    if (!task) throw new Error('What this call had started has been deleted.');
    return new RemoteCall(this.store, execution, task.agent).poll(task);
  }

  /** Cancels the tasks that nobody waits for any more. A sweep, so that a dead remote agent cannot keep a run from ending. */
  async cancelLeftTasks(): Promise<void> {
    const now = Date.now();
    const rows = await this.store.db
      .selectFrom('remote_tasks')
      .innerJoin('runs', 'runs.id', 'remote_tasks.run_id')
      .selectAll('remote_tasks')
      .where('cancel_from', '<=', now)
      .where((eb) => eb.or([eb('runs.ended_at', 'is not', null), eb('deadline', '<=', now)]))
      .limit(AT_ONCE)
      .execute();
    await Promise.all(rows.map((row) => this.#cancel(row)));
  }

  /** Two workers may both send it, which does no harm. */
  async #cancel(row: RemoteTaskRow): Promise<void> {
    const { store, vault, log } = this;
    const config = this.live.current;
    const tries = row.cancel_tries + 1;
    await updateRemoteTask(store, row, {
      cancel_tries: tries,
      cancel_from: tries < MAX_TRIES ? Date.now() + RETRY_MS : null,
    });
    const secrets = config.secrets.with(await vault.open(row.tenant));
    try {
      const context = await contextOf(store.db, row.run_id);
      const agent = await connect(config, row.agent, { secret: secrets.get, context });
      await agent.cancel(unpack(row.task).id);
      await updateRemoteTask(store, row, { cancel_from: null });
    } catch (error) {
      const fields = { run_id: row.run_id, agent: row.agent, tries, cause: secrets.redact(messageOf(error)) };
      log.warn(fields, 'could not cancel a remote agent’s task');
    }
  }
}

type Ending = ExecutorResult | Park;

/** What one attempt at a step does with a remote agent. */
class RemoteCall {
  readonly #settings: RemoteAgentSettings;
  readonly #asked;

  constructor(
    private readonly store: Store,
    private readonly execution: Execution,
    private readonly name: string,
  ) {
    this.#settings = settingsOf(execution.step.config, name);
    this.#asked = RemoteDelegation.parse(execution.step.arguments);
  }

  async send(): Promise<Ending> {
    const { task, output_schema, max_usd, reply_to } = this.#asked;
    const { idempotencyKey: key, tenant, claim } = this.execution.step;
    if (max_usd !== undefined)
      throw Refusal.ofField('max_usd', `"${this.name}" is remote, so what it spends cannot be capped here`);
    await requireOutputSchema(output_schema, tenant);
    const answered = reply_to === undefined ? undefined : await this.#asking(reply_to);

    const agent = await this.#connect().catch((error: unknown) =>
      this.#ended(
        error instanceof ToolUnavailable ? 'unavailable' : 'failed',
        `cannot be used, and was sent nothing: ${this.#describe(error)}`,
      ),
    );
    if ('kind' in agent) return agent;
    if (this.execution.signal.aborted) return this.#ended('failed', 'was sent nothing.');
    let reading: Reading;
    try {
      // A cancel does not abort this request, since only its answer says which task to cancel.
      const text = [task, output_schema && describeOutput(output_schema)].filter(Boolean).join('\n\n');
      reading = await agent.send({ messageId: key, text, task: answered });
    } catch (error) {
      if (error instanceof ToolUnavailable)
        return this.#ended('unavailable', `was sent nothing: ${this.#describe(error)}`);
      const kind = error instanceof OutcomeUnknown ? 'unknown' : 'failed';
      return this.#ended(kind, `gave no usable answer: ${this.#describe(error)}`);
    }
    if (!('task' in reading)) return this.#result(reading);

    const now = Date.now();
    const row: RemoteTaskRow = {
      idempotency_key: key,
      tenant,
      run_id: claim.runId,
      agent: this.name,
      task: pack({ ...reading.task, answered: answered?.asked }),
      ...this.#timesFrom(now),
      cancel_tries: 0,
      cancel_from: now,
    };
    await saveRemoteTask(this.store, row, reply_to);
    return this.#follow(row, reading);
  }

  async poll(found: RemoteTaskRow): Promise<Ending> {
    const { runId } = this.execution.step.claim;
    const now = Date.now();
    // A replay takes the task over, and its timeout starts again.
    const row =
      found.run_id === runId ? found : await this.#update(found, { run_id: runId, ...this.#timesFrom(now) });
    const reading = await this.#connect()
      .then((agent) => agent.look(unpack(row.task).id))
      .catch((error: unknown) => this.#describe(error));
    if (typeof reading !== 'string') {
      if (row.failing_since !== null) await this.#update(row, { failing_since: null });
      return this.#follow(row, reading);
    }
    if (row.failing_since === null) await this.#update(row, { failing_since: now });
    const { max_outage } = this.#settings;
    return now - (row.failing_since ?? now) < durationMs(max_outage)
      ? this.#wait(row)
      : this.#giveUp(row, `took the task, and then gave no usable answer for ${max_outage}: ${reading}`);
  }

  async #follow(row: RemoteTaskRow, reading: Reading): Promise<Ending> {
    if (!('task' in reading)) {
      await this.#update(row, { cancel_from: null });
      // A task that failed past its deadline was cancelled by us, so it is reported as a timeout.
      return reading.state === 'failed' && Date.now() >= row.deadline
        ? this.#wait(row)
        : this.#result(reading);
    }
    const task = unpack(row.task);
    // A server may show the request that was just answered for a little longer.
    const isAnswered = reading.mark !== '' && reading.mark === task.answered;
    if (reading.state === 'working' || isAnswered || this.#settings.on_input_required === 'wait')
      return this.#wait(row);
    await this.#update(row, { task: pack({ ...task, asked: reading.mark }) });
    const how = `To answer, delegate to it again with reply_to "${row.idempotency_key}" and your answer as the task.`;
    // This is a failure, since a strategy would otherwise take the question for the task's result.
    return this.#ended('failed', `needs input before it can finish: ${reading.text}\n${how}`);
  }

  async #wait(row: RemoteTaskRow): Promise<Ending> {
    const now = Date.now();
    if (now >= row.deadline) return this.#giveUp(row, `did not finish within ${this.#settings.timeout}.`);
    const afterMs = Math.ceil(Math.min(Math.max((now - row.sent_at) / 4, MIN_POLL_MS), MAX_POLL_MS));
    return { kind: 'parked', reason: 'poll', cause: 'remote_agent_working', afterMs };
  }

  async #giveUp(row: RemoteTaskRow, why: string): Promise<Ending> {
    await this.#update(row, { deadline: Date.now() });
    return { ...this.#ended('failed', why), doubt: 'external' };
  }

  async #result(reading: Reading): Promise<Ending> {
    if (reading.state !== 'completed') return this.#ended('failed', reading.text);
    const text = this.execution.secrets.redact(reading.text);
    const { output_schema } = this.#asked;
    const output = output_schema
      ? await readOutput(text, output_schema, this.execution.step.tenant)
      : { ok: true as const, value: text };
    if (!output.ok)
      return this.#ended(
        'failed',
        `finished, but its answer does not fit output_schema (${describeFields(output.errors).join('; ')}): ${text}`,
      );
    return { kind: 'returned', text, report: { output: output.value, changed: [], conflicts: [] } };
  }

  async #asking(key: string) {
    const { tenant } = this.execution.step;
    const row = /^[\w-]+$/.test(key) ? await findRemoteTask(this.store.db, tenant, key) : undefined;
    if (row?.agent !== this.name || row.cancel_from === null || unpack(row.task).asked === undefined)
      throw Refusal.ofField('reply_to', `"${this.name}" is not waiting for an answer under that id`);
    return unpack(row.task);
  }

  #timesFrom(now: number) {
    return { sent_at: now, deadline: now + durationMs(this.#settings.timeout), failing_since: null };
  }

  #connect() {
    const { step, secrets } = this.execution;
    return connect(step.config, this.name, { secret: secrets.get, context: step.context });
  }

  #update(row: RemoteTaskRow, patch: Partial<RemoteTaskRow>) {
    return updateRemoteTask(this.store, row, patch);
  }

  #describe(error: unknown): string {
    return cutMiddle(this.execution.secrets.redact(messageOf(error)), MAX_ERROR_CHARS);
  }

  #ended(kind: 'failed' | 'unavailable' | 'unknown', what: string) {
    return { kind, text: this.execution.secrets.redact(`The remote agent "${this.name}" ${what}`) };
  }
}

/** Reads the current settings, so that a new address or credential reaches live runs. */
function settingsOf(config: Config, name: string): RemoteAgentSettings {
  const settings = remoteAgents.of(config).get(name);
  if (!settings)
    throw new Refusal('unknown_agent', `The remote agent "${name}" has been removed from the config.`);
  return settings;
}

async function connect(
  config: Config,
  name: string,
  values: Pick<CallContext, 'secret' | 'context'>,
): Promise<RemoteAgent> {
  const settings = settingsOf(config, name);
  const { RemoteAgent } = await import('./client.js');
  return RemoteAgent.connect(settings, fillHeaders(settings.headers, lookupFor(values, config.secrets.env)));
}
