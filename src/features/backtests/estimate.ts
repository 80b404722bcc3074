import { setImmediate } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';
import type { BacktestEstimate } from '../../domain/backtest.js';
import type { AgentDefinition, ModelSpec } from '../../domain/definition.js';
import { costNanos, nanosToUsd } from '../../domain/money.js';
import { Refusal } from '../../domain/refusal.js';
import {
  type Config,
  type Frozen,
  LiveConfig,
  asksAlike,
  definitionOf,
  readRuns,
} from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { type RunRow, pack } from '../../platform/store/tables.js';
import { type Experiment, Preparer } from './prepare.js';

const RUNS_AT_ONCE = 50;
/** About what the judge reads and writes for one run. */
const JUDGED = { input_tokens: 1500, output_tokens: 200 };

/** Says what a backtest is likely to cost, from what its originals took. */
@Injectable()
export class Estimator {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly preparer: Preparer,
  ) {}

  async estimate(experiment: Experiment, runIds: string[]): Promise<BacktestEstimate> {
    const { db } = this.store;
    const { config, settings } = experiment;
    const judge = settings.judge && config.models.find(settings.judge.model);
    const estimate = { runs: 0, free_runs: 0, not_run: 0, unpriced: false };
    const freeze = this.#freezerFor(experiment);
    let [nanos, keepingModel] = [0, 0];
    for (let from = 0; from < runIds.length; from += RUNS_AT_ONCE) {
      await setImmediate();
      for (const original of await readRuns(db, runIds.slice(from, from + RUNS_AT_ONCE))) {
        const frozen = await freeze(original);
        estimate[frozen ? 'runs' : 'not_run']++;
        if (!frozen) continue;
        const before = await definitionOf(db, original);
        if (this.#keepsOwnModel(experiment, frozen)) keepingModel++;
        if (
          isLikelyFree(config, before, frozen.definition) &&
          !(await this.#changesBelow(config, original))
        ) {
          estimate.free_runs++;
          continue;
        }
        const { model } = frozen.definition;
        estimate.unpriced ||= !model.price;
        // The run's own cost reflects the provider's cache, which a count of its tokens does not.
        nanos +=
          pack(model.price) === pack(before.model.price) ? original.cost_nanos : costOn(model, original);
        nanos += (settings.control ? original.cost_nanos : 0) + (judge ? costOn(judge, JUDGED) : 0);
      }
    }
    const kept = `The agent’s new model is not tried on runs that named their own, of which there are ${keepingModel}. Give the backtest a model to replace theirs too.`;
    return { ...estimate, cost_usd: nanosToUsd(nanos), warnings: keepingModel > 0 ? [kept] : [] };
  }

  #keepsOwnModel({ config, settings }: Experiment, { agent, overrides }: Frozen): boolean {
    const [tried, deployed] = [config, this.live.current].map(({ agents }) => agents.get(agent)?.model);
    return (
      !settings.model && overrides.model !== undefined && tried !== deployed && tried !== overrides.model
    );
  }

  /** Whether the candidate changes any of the run's sub-agents, or one has had other instructions deployed since. */
  async #changesBelow(config: Config, original: RunRow): Promise<boolean> {
    const { db } = this.store;
    const deployed = this.live.current;
    const runs = db.selectFrom('runs').selectAll().where('root_run_id', '=', original.id);
    const below = await runs.where('agent', '!=', original.agent).execute();
    for (const [agent, run] of new Map(below.map((each) => [each.agent, each]))) {
      const settings = deployed.agents.get(agent);
      if (!settings) continue;
      if (!(await definitionOf(db, run)).instructions.includes(settings.instructions)) return true;
      if (!asksAlike(deployed.define(agent, {}).definition, config.define(agent, {}).definition)) return true;
    }
    return false;
  }

  /** Freezing reads folders, so it is done once for all the runs that had the same definition. */
  #freezerFor(experiment: Experiment): (original: RunRow) => Promise<Frozen | undefined> {
    const known = new Map<string, Frozen>();
    return async (original) => {
      const key = [
        original.definition_hash,
        original.status,
        original.root_run_id,
        original.rehearsal,
      ].join();
      try {
        const frozen = known.get(key) ?? (await this.preparer.candidateFor(experiment, original));
        known.set(key, frozen);
        return frozen;
      } catch (error) {
        if (error instanceof Refusal) return undefined;
        throw error;
      }
    };
  }
}

/** Whether a rehearsal would begin by reusing its original's replies. A server's tools are taken to be as they were. */
export function isLikelyFree(config: Config, before: AgentDefinition, after: AgentDefinition): boolean {
  // A coding CLI writes its own requests, which are never the same twice.
  if (config.toolsOf(after).some(({ source }) => source.type === 'cli')) return false;
  const isLookedUp = ({ source }: AgentDefinition['tools'][number]) =>
    ['pending', 'remote', 'catalogue'].includes(source.type);
  const known = (each: AgentDefinition) => ({
    ...each,
    tools: each.tools.filter((tool) => !isLookedUp(tool)),
  });
  return asksAlike(known(before), known(after));
}

function costOn({ price }: ModelSpec, used: Pick<RunRow, 'input_tokens' | 'output_tokens'>): number {
  const usage = {
    fresh_input: used.input_tokens,
    cached_input: 0,
    cache_write: 0,
    output: used.output_tokens,
  };
  return price ? costNanos(price, usage) : 0;
}
