import { setImmediate as nextTick } from 'node:timers/promises';
import type { RunError } from '../../domain/control.js';
import type { JsonObject } from '../../domain/json.js';
import { Refusal, describeFields } from '../../domain/refusal.js';
import type { CallOptions, CallOutcome, Director, OwnWork, Strategy } from '../../domain/strategy.js';
import { cutMiddle, messageOf, sliceText } from '../../domain/text.js';
import type { TranscriptEntry } from '../../domain/transcript.js';
import {
  type Config,
  type KeyedCall,
  contextOf,
  definitionOf,
  messagesOf,
  transcriptAfter,
} from '../../kernel/index.js';
import { checkValue } from '../../platform/checks/checks.js';
import { type Db, type RunRow, unpack } from '../../platform/store/tables.js';
import { DELEGATE } from '../sub-agents/tools.js';
import { type Resumed, readOptions } from './director.js';
import { ACT, CONFIRM, RESTORE, THINK, strategySettings } from './settings.js';

const MAX_STEPS = 100_000;
const MAX_KEY_CHARS = 500;
const MAX_TITLE_CHARS = 200;
const CODE = /^\w{1,64}$/;
/** Further calls wait in the program, and get their steps later. */
const MAX_OPEN_CALLS = 256;
const MAX_EARLIER_CHARS = 40_000;

export type Facts = Resumed &
  Pick<
    Director,
    'input' | 'earlier' | 'options' | 'context' | 'outputSchema' | 'self' | 'delegates' | 'tools'
  >;

class Failed extends Error {
  constructor(
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

/** One execution of a strategy. It holds nothing that its steps do not, so it can be dropped at any time. */
export class Program {
  ending: { output: unknown } | { error: RunError } | undefined;
  /** The plan that was last published, as JSON. */
  plan: string | undefined;
  readonly warnings: { code: string; message: string }[] = [];
  readonly #waiting = new Map<string, { call: KeyedCall; resolve: (outcome: CallOutcome) => void }>();
  readonly #keys = new Set<string>();
  readonly #checking = new Set<Promise<boolean>>();

  constructor(
    strategy: Strategy<unknown>,
    facts: Facts,
    private readonly tenant?: string,
  ) {
    Promise.resolve()
      .then(() => strategy.run(this.#directorOf(facts)))
      .then(
        (output) => (this.ending ??= { output }),
        (error: unknown) =>
          this.#fail(error instanceof Failed ? error.code : 'strategy_failed', messageOf(error)),
      );
  }

  /** Lets it run until it can go no further, and returns the calls that it then waits for, oldest first. */
  async waitingCalls(): Promise<KeyedCall[]> {
    do {
      await Promise.all(this.#checking);
      await nextTick();
    } while (this.#checking.size > 0);
    if (this.ending && 'error' in this.ending) return [];
    if (!this.ending && this.#waiting.size === 0)
      this.#fail('strategy_failed', 'The strategy waits for something other than its own steps.');
    const calls = [];
    for (const { call } of this.#waiting.values()) if (calls.push(call) === MAX_OPEN_CALLS) break;
    return calls;
  }

  deliver({ key, isVital }: KeyedCall, outcome: CallOutcome): void {
    if (isVital && !outcome.ok)
      return this.#fail(outcome.isDenied ? 'step_denied' : 'step_failed', `${key}: ${outcome.text}`);
    this.#waiting.get(key)?.resolve(outcome);
    this.#waiting.delete(key);
  }

  #fail(code: string, message: string): void {
    if (!this.ending || 'output' in this.ending) this.ending = { error: { code, message } };
  }

  #call(key: string, name: string, args: JsonObject, { mayFail }: CallOptions = {}): Promise<CallOutcome> {
    if (typeof key !== 'string' || !/^[^#]/.test(key) || key.length > MAX_KEY_CHARS)
      throw new Error(
        `A step's key must be text of 1 to ${MAX_KEY_CHARS} characters that does not start with "#".`,
      );
    if (this.#keys.has(key)) throw new Error(`Two steps have the key "${key}".`);
    if (this.#keys.add(key).size > MAX_STEPS) throw new Error(`A run may have at most ${MAX_STEPS} steps.`);
    // A copy, as the strategy may go on to change what it passed.
    const call = { key, name, arguments: JSON.parse(JSON.stringify(args)) as JsonObject, isVital: !mayFail };
    return new Promise((resolve) => this.#waiting.set(key, { call, resolve }));
  }

  #fits(schema: JsonObject, value: unknown): Promise<boolean> {
    const checking = checkValue(schema, value, this.tenant)
      .then((fit) => {
        // Neither branch of a condition is right if it is not known to hold.
        if (!fit.ok && fit.isUndecided)
          this.#fail('strategy_failed', `In a condition, ${describeFields(fit.errors).join('; ')}`);
        return fit.ok;
      })
      .finally(() => this.#checking.delete(checking));
    this.#checking.add(checking);
    return checking;
  }

  #directorOf(facts: Facts): Director {
    const argumentsOf = ({ title, task, outputSchema, maxUsd, instructions, evidenceOf }: OwnWork) => ({
      title: title && sliceText(title, 0, MAX_TITLE_CHARS).text,
      task,
      instructions,
      output_schema: outputSchema,
      max_usd: maxUsd,
      evidence_of: evidenceOf,
    });
    return {
      ...facts,
      delegate: (key, agent, work) => this.#call(key, DELEGATE, { agent, ...argumentsOf(work) }, work),
      act: (key, work) => {
        const limits = { read_only: work.readOnly, with_status: work.withStatus, max_turns: work.maxTurns };
        return this.#call(key, ACT, { ...argumentsOf(work), ...limits }, work);
      },
      think: (key, work) => this.#call(key, THINK, argumentsOf(work), work),
      tool: (key, name, args = {}, options) => this.#call(key, name, args, options),
      ask: (key, question, options) => this.#call(key, 'ask_human', { question }, options),
      confirm: (key, { mayFail, ...gate }) => this.#call(key, CONFIRM, gate, { mayFail }),
      restoreFiles: (key, after_step, options) => this.#call(key, RESTORE, { after_step }, options),
      fits: (schema, value) => this.#fits(schema, value),
      publish: (plan) => void (this.plan = JSON.stringify(plan)),
      warn: (code, message) =>
        void this.warnings.push({ code: CODE.test(code) ? code : 'strategy_warning', message }),
      fail(code, message) {
        throw new Failed(CODE.test(code) ? code : 'strategy_failed', message);
      },
    };
  }
}

/** Starts a run's program from the top. Code cannot be frozen, so it is found by name. Throws a `Refusal`. */
export async function startProgram(
  db: Db,
  config: Config,
  run: RunRow,
  { firstArguments }: Resumed = {},
): Promise<Program> {
  const definition = await definitionOf(db, run);
  const { name, description, options, output_schema, delegates, tools } = definition;
  const strategy = strategySettings.of(config).known.get(definition.strategy);
  if (!strategy)
    throw new Refusal(
      'invalid_request',
      `The strategy "${definition.strategy}" is no longer in the config. Put it back, and replay.`,
    );
  const [input] = await messagesOf(db, run.id);
  const facts = {
    input: unpack(input?.text ?? null) ?? '',
    earlier: await earlierInThread(db, run),
    options: readOptions(strategy, structuredClone(options)),
    context: await contextOf(db, run.id),
    ...structuredClone({ outputSchema: output_schema, self: { name, description }, delegates }),
    tools: tools.map((tool) => tool.name),
    firstArguments: firstArguments ?? (await firstArgumentsOf(db, run)),
  };
  return new Program(strategy, facts, run.tenant);
}

async function firstArgumentsOf(db: Db, run: RunRow): Promise<JsonObject | undefined> {
  const steps = db.selectFrom('steps').select('asked').where('run_id', '=', run.id).orderBy('step');
  return unpack((await steps.limit(1).executeTakeFirst())?.asked ?? null) ?? undefined;
}

/** What was asked and answered before the run, as text. */
export async function earlierInThread(db: Db, run: RunRow): Promise<string> {
  const transcript = await transcriptAfter(db, run.previous_run_id);
  return cutMiddle(transcript.flatMap(lineOf).join('\n\n'), MAX_EARLIER_CHARS);
}

function lineOf(entry: TranscriptEntry): string[] {
  if (entry.role === 'user') return entry.isStatus ? [] : [`User: ${entry.text}`];
  return entry.reply.calls.length === 0 ? [`Answer: ${entry.reply.text}`] : [];
}
