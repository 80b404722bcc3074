import { describeOutput } from '../../config/config.js';
import type { RemoteAgentSettings } from '../../config/schema.js';
import type { Secrets } from '../../config/secrets.js';
import { Refusal, describeFields } from '../../domain/refusal.js';
import { durationMs } from '../../domain/scalars.js';
import { cutMiddle, messageOf } from '../../domain/text.js';
import { readOutput, requireOutputSchema } from '../../runs/answer.js';
import type { Services } from '../../runs/services.js';
import type { ClaimedToolStep } from '../../runs/tool-claim.js';
import type { CallEnding, Pause } from '../../runs/tool-commit.js';
import type { RemoteTaskRow } from '../../store/protocol-tables.js';
import { pack, unpack } from '../../store/stored.js';
import { OutcomeUnknown } from '../../tools/tool.js';
import { RemoteDelegation } from '../tools.js';
import { connect, settingsOf } from './connect.js';
import type { Reading } from './reading.js';
import { findRemoteTask, saveRemoteTask, updateRemoteTask } from './tasks.js';

const [MIN_POLL_MS, MAX_POLL_MS] = [200, 15_000];
const MAX_ERROR_CHARS = 1000;

type Ending = Extract<CallEnding, { text: string }> | Pause;

interface Around {
  secrets: ReturnType<Secrets['with']>;
  signal: AbortSignal;
}

/** The first claim sends the task, and each later one asks after it. */
export function callRemoteAgent(
  services: Services,
  claimed: ClaimedToolStep,
  name: string,
  around: Around,
): Promise<Ending> {
  const call = new RemoteCall(services, claimed, name, around);
  return claimed.remoteTask ? call.askAfter(claimed.remoteTask) : call.send();
}

class RemoteCall {
  readonly #settings: RemoteAgentSettings;
  readonly #asked;

  constructor(
    private readonly services: Services,
    private readonly claimed: ClaimedToolStep,
    private readonly name: string,
    private readonly around: Around,
  ) {
    this.#settings = settingsOf(services.config, name);
    this.#asked = RemoteDelegation.parse(claimed.arguments);
  }

  async send(): Promise<Ending> {
    const { task, output_schema, max_usd, reply_to } = this.#asked;
    const { idempotencyKey: key, tenant, claim } = this.claimed;
    if (max_usd !== undefined)
      throw Refusal.ofField('max_usd', `"${this.name}" is remote, so what it spends cannot be capped here`);
    await requireOutputSchema(output_schema, tenant);
    const answered = reply_to === undefined ? undefined : await this.#asking(reply_to);

    const agent = await this.#connect().catch((error: unknown) => this.#describe(error));
    if (typeof agent === 'string')
      return this.#ended('failed', `cannot be used, and was sent nothing: ${agent}`);
    if (this.around.signal.aborted) return this.#ended('failed', 'was sent nothing.');
    let reading: Reading;
    try {
      // Not given up on a cancel: only its answer says which task there is to cancel.
      const text = [task, output_schema && describeOutput(output_schema)].filter(Boolean).join('\n\n');
      reading = await agent.send({ messageId: key, text, task: answered });
    } catch (error) {
      return this.#ended(
        error instanceof OutcomeUnknown ? 'unknown' : 'failed',
        `gave no usable answer: ${this.#describe(error)}`,
      );
    }
    if (!('task' in reading)) return this.#result(reading);

    const now = Date.now();
    const row: RemoteTaskRow = {
      ...{ idempotency_key: key, tenant, run_id: claim.runId, agent: this.name },
      task: pack({ ...reading.task, answered: answered?.asked }),
      ...this.#timesFrom(now),
      ...{ cancel_tries: 0, cancel_from: now },
    };
    await saveRemoteTask(this.services.store, row, reply_to);
    return this.#follow(row, reading);
  }

  async askAfter(found: RemoteTaskRow): Promise<Ending> {
    const { runId } = this.claimed.claim;
    const now = Date.now();
    // A replay takes the task over, with all of its time before it.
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
      // At its deadline it is we who cancel it.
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
    // A failure, or a strategy would take the question for the task's result.
    return this.#ended('failed', `needs input before it can finish: ${reading.text}\n${how}`);
  }

  async #wait(row: RemoteTaskRow): Promise<Ending> {
    const now = Date.now();
    if (now >= row.deadline) return this.#giveUp(row, `did not finish within ${this.#settings.timeout}.`);
    return {
      kind: 'remote',
      afterMs: Math.ceil(Math.min(Math.max((now - row.sent_at) / 4, MIN_POLL_MS), MAX_POLL_MS)),
    };
  }

  async #giveUp(row: RemoteTaskRow, why: string): Promise<Ending> {
    await this.#update(row, { deadline: Date.now() });
    return { ...this.#ended('failed', why), doubt: 'external' };
  }

  async #result(reading: Reading): Promise<Ending> {
    if (reading.state !== 'completed') return this.#ended('failed', reading.text);
    const text = this.around.secrets.redact(reading.text);
    const { output_schema } = this.#asked;
    const output = output_schema
      ? await readOutput(text, output_schema, this.claimed.tenant)
      : { ok: true as const, value: text };
    if (!output.ok)
      return this.#ended(
        'failed',
        `finished, but its answer does not fit output_schema (${describeFields(output.errors).join('; ')}): ${text}`,
      );
    return { kind: 'returned', text, report: { output: output.value, changed: [], conflicts: [] } };
  }

  async #asking(key: string) {
    const row = await findRemoteTask(
      this.services.store.db,
      this.claimed.tenant,
      /^[\w-]+$/.test(key) ? key : null,
    );
    if (row?.agent !== this.name || row.cancel_from === null || unpack(row.task).asked === undefined)
      throw Refusal.ofField('reply_to', `"${this.name}" is not waiting for an answer under that id`);
    return unpack(row.task);
  }

  #timesFrom(now: number) {
    return { sent_at: now, deadline: now + durationMs(this.#settings.timeout), failing_since: null };
  }

  #connect() {
    return connect(this.services.config, this.name, {
      secret: this.around.secrets.get,
      context: this.claimed.context,
    });
  }

  #update(row: RemoteTaskRow, patch: Partial<RemoteTaskRow>) {
    return updateRemoteTask(this.services.store, row, patch);
  }

  #describe(error: unknown): string {
    return cutMiddle(this.around.secrets.redact(messageOf(error)), MAX_ERROR_CHARS);
  }

  #ended(kind: 'failed' | 'unknown', what: string) {
    return { kind, text: this.around.secrets.redact(`The remote agent "${this.name}" ${what}`) };
  }
}
