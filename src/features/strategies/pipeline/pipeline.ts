import { createHash } from 'node:crypto';
import { z } from 'zod';
import { dataIn } from '../../../domain/json.js';
import { Refusal } from '../../../domain/refusal.js';
import { type CallOutcome, type Director, defineStrategy } from '../../../domain/strategy.js';
import { cutMiddle, messageOf } from '../../../domain/text.js';
import { toJsonSchema } from '../../../domain/tool-schema.js';
import { asText } from '../director.js';
import { ReferenceCheck } from './references.js';
import { type Call, type Check, type MapStep, PipelineShape, type RetryStep, type Step } from './schema.js';
import { type Scope, faultOf, fill, fillArguments, fillIn, firstScope } from './values.js';

const MAX_ITEMS = 10_000;
const MAX_FAILURE_CHARS = 16_000;

const Judgement = z.object({
  passed: z.boolean(),
  reason: z.string().describe('What is wrong, if anything'),
});

/** Runs the fixed steps that the agent's options list. */
export const pipeline = defineStrategy({
  options: PipelineShape,
  uses(options) {
    const { uses, faults } = new ReferenceCheck(options);
    if (faults.length > 0) throw Refusal.ofFields(faults);
    return uses;
  },
  async run(director) {
    const { input, earlier, context, options } = director;
    const scope = firstScope({ input, earlier, context });
    const end = await new Walk(director).sequence(options.steps, { scope, key: '', path: '' });
    return options.output === undefined ? end.output : fill(options.output, end.scope);
  },
});

/** `key` tells each item and each attempt from the others. `path` is the same for them all. */
interface Place {
  scope: Scope;
  key: string;
  path: string;
}

interface CallTerms {
  mayFail: boolean;
  outputSchema?: Record<string, unknown>;
}

type Tally = Partial<Record<'running' | 'completed' | 'skipped' | 'failed' | 'total', number>>;

class Walk {
  readonly #tallies = new Map<string, Tally>();

  constructor(private readonly director: Director) {}

  async sequence(steps: Step[], place: Place): Promise<{ output: unknown; scope: Scope }> {
    let { scope } = place;
    let last: unknown = null;
    for (const step of steps) {
      const here = { scope, key: place.key + step.id, path: place.path + step.id };
      const isSkipped =
        (step.when && (await faultOf(step.when, scope, this.director.fits)) !== undefined) ||
        (step.unless && (await faultOf(step.unless, scope, this.director.fits)) === undefined);
      this.#count(here, isSkipped ? { skipped: 1 } : { running: 1 });
      const { output = null, error = null } = isSkipped ? {} : await this.#step(step, here);
      if (!isSkipped) this.#count(here, { running: -1, [error === null ? 'completed' : 'failed']: 1 });
      if (!isSkipped) last = output;
      scope = {
        ...scope,
        steps: { ...scope.steps, [step.id]: output },
        errors: { ...scope.errors, [step.id]: error },
      };
    }
    return { output: last, scope };
  }

  async #step(step: Step, place: Place): Promise<{ output?: unknown; error?: string }> {
    if ('map' in step) return { output: await this.#map(step, place) };
    if ('retry_until' in step) return { output: await this.#retry(step, place) };
    if ('steps' in step) return { output: (await this.sequence(step.steps, within(place))).output };
    if ('parallel' in step) {
      const branches = Object.entries(step.parallel).map(async ([name, steps]) => {
        const branch = { ...place, key: `${place.key}/${name}`, path: `${place.path}/${name}` };
        return [name, (await this.sequence(steps, within(branch))).output] as const;
      });
      return { output: Object.fromEntries(await Promise.all(branches)) };
    }
    const { ok, output, text } = await this.#call(step, place, { mayFail: step.on_error === 'continue' });
    return ok ? { output } : { error: text };
  }

  /** A pipeline has no model to settle a conflict, so a sub-agent whose changes were not all kept has failed. */
  async #call(call: Call, place: Place, options: CallTerms): Promise<CallOutcome> {
    const outcome = await this.#start(call, place, options);
    if (outcome.conflicts.length === 0) return outcome;
    const text =
      `Its changes to these were not merged, as another step had changed them meanwhile: ${outcome.conflicts.join(', ')}. ` +
      `Step ${outcome.step} has its diff, and a replay from that step does its work again on the merged files. Give each step files of its own, or run them one at a time.`;
    return options.mayFail
      ? { ...outcome, ok: false, text }
      : this.director.fail('merge_conflict', `${place.key}: ${text}`);
  }

  #start(call: Call, { key, scope }: Place, options: CallTerms): Promise<CallOutcome> {
    const { director } = this;
    try {
      if ('tool' in call)
        return director.tool(key, call.tool, fillArguments(call.tool, call.arguments, scope), options);
      if ('ask' in call) return director.ask(key, fillIn(call.ask, scope), options);
      if ('approve' in call) {
        const gate = { question: fillIn(call.approve, scope), value: fill(call.value, scope) };
        return director.confirm(key, { ...gate, approvers: call.approvers, mayFail: options.mayFail });
      }
      const work = { outputSchema: call.output_schema, maxUsd: call.max_usd, ...options };
      return 'agent' in call
        ? director.delegate(key, call.agent, { ...work, task: fillIn(call.task, scope) })
        : director.think(key, { ...work, task: fillIn(call.prompt, scope) });
    } catch (error) {
      return director.fail('pipeline_failed', `${key}: ${messageOf(error)}`);
    }
  }

  async #map(step: MapStep, place: Place): Promise<unknown[]> {
    const items = this.#itemsOf(step, place);
    this.#count(place, { total: items.length });
    const outputs: unknown[] = [];
    const queue = items.entries();
    const work = async () => {
      for (const [index, item] of queue) {
        // With the item's hash, a replay under an edited pipeline cannot take one item's result for another's.
        const hash = createHash('sha256').update(asText(item)).digest('hex').slice(0, 8);
        const key = `${place.key}[${index}:${hash}]`;
        const here = { ...place, key, scope: { ...place.scope, item, index } };
        outputs[index] = (await this.sequence(step.steps, within(here))).output;
      }
    };
    await Promise.all(Array.from({ length: step.concurrency }, work));
    return outputs;
  }

  #itemsOf({ map }: MapStep, { key, scope }: Place): unknown[] {
    try {
      const found = fill(map, scope);
      const items = typeof found === 'string' ? dataIn(found) : (found ?? []);
      if (!Array.isArray(items))
        throw new Error(`expected a list, not ${cutMiddle(JSON.stringify(items), 200)}`);
      if (items.length > MAX_ITEMS)
        throw new Error(`the list has ${items.length} items, and may have ${MAX_ITEMS}`);
      return items;
    } catch (error) {
      return this.director.fail('pipeline_failed', `${key}: ${messageOf(error)}`);
    }
  }

  async #retry(step: RetryStep, place: Place): Promise<unknown> {
    const seen = new Set<string>();
    for (let attempt = 1, failure = ''; ; attempt++) {
      const key = `${place.key}[${attempt}]`;
      const here = within({ ...place, key, scope: { ...place.scope, attempt, failure } });
      const { output, scope } = await this.sequence(step.steps, here);
      const found = await this.#failureOf(step.retry_until, { ...here, scope, key: `${here.key}(check)` });
      if (found === undefined) return output;

      failure = cutMiddle(found, MAX_FAILURE_CHARS);
      // How long a test took is no part of how it failed.
      const gist = failure.replace(/\d[\d.]*\s?(ms|s|seconds)\b|duration_ms\W+[\d.]+/g, '');
      if (seen.has(gist))
        this.director.fail(
          'same_failure',
          `${place.key}: attempt ${attempt} failed as an earlier one did: ${failure}`,
        );
      if (attempt === step.max_attempts)
        this.director.fail(
          'attempts_exhausted',
          `${place.key}: all ${attempt} attempts failed, the last with: ${failure}`,
        );
      seen.add(gist);
    }
  }

  async #failureOf(check: Check, place: Place): Promise<string | undefined> {
    if ('when' in check) return faultOf(check.when, place.scope, this.director.fits);
    if ('agent' in check || 'prompt' in check) {
      const outputSchema = toJsonSchema(Judgement);
      const { output } = await this.#call(check, place, { mayFail: false, outputSchema });
      const { passed, reason } = Judgement.parse(output);
      return passed ? undefined : reason;
    }
    const { ok, text } = await this.#call(check, place, { mayFail: true });
    return ok ? undefined : text;
  }

  #count({ path }: Place, change: Tally): void {
    const tally = this.#tallies.get(path) ?? {};
    for (const [name, by] of Object.entries(change) as [keyof Tally, number][])
      tally[name] = (tally[name] ?? 0) + by;
    this.#tallies.set(path, tally);
    this.director.publish({ steps: [...this.#tallies].map(([id, counts]) => ({ id, ...counts })) });
  }
}

function within(place: Place): Place {
  return { ...place, key: `${place.key}/`, path: `${place.path}/` };
}
