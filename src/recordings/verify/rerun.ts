import type { Intervention, RecordedRun, Recording } from '../../domain/recording.js';
import { equip } from '../../remote/equip.js';
import type { Remote } from '../../remote/remote.js';
import type { ToolServer } from '../../remote/server.js';
import { definitionOf } from '../../runs/definitions.js';
import { refreshWaiting } from '../../runs/progress.js';
import type { Services } from '../../runs/services.js';
import type { RunChange } from '../../store/run-change.js';
import { pack } from '../../store/stored.js';
import type { RunRow } from '../../store/tables.js';
import { modeWithin } from '../../threads/line.js';
import { Comparer } from './difference.js';

export interface Trial {
  services: Services;
  recording: Recording;
  /** How many recorded steps have been compared. */
  compared: number;
}

/** A run in the scratch store, beside the recorded one that it should be like. */
export class Rerun {
  readonly compare: Comparer;
  readonly #unapplied: Intervention[];

  constructor(
    readonly trial: Trial,
    readonly id: string,
    readonly recorded: RecordedRun,
    readonly parent?: Rerun,
  ) {
    this.compare = new Comparer(recorded, trial.services.config.secrets.redact);
    this.#unapplied = [...recorded.steps.flatMap((step) => step.preceded_by), ...recorded.last_changes];
  }

  get services(): Services {
    return this.trial.services;
  }

  change<T>(work: (change: RunChange) => Promise<T>): Promise<T> {
    return this.services.store.changeRun(this.id, work);
  }

  async apply(interventions: Intervention[]): Promise<void> {
    for (const each of interventions.filter((one) => this.#unapplied.includes(one))) {
      this.#unapplied.splice(this.#unapplied.indexOf(each), 1);
      await this.change(async (change) => {
        if ('budget' in each) change.update({ budget: pack(each.budget), shortfall: null });
        else
          change.update({
            mode: modeWithin(each.mode, (await definitionOf(change.db, change.run)).environment.mode),
          });
        await refreshWaiting(change);
      });
    }
  }

  /** Gives this run, or one above it, its next recorded top-up. Returns whether there was one. */
  async topUp(): Promise<boolean> {
    const next = this.#unapplied.find((each) => 'budget' in each);
    if (!next) return this.parent?.topUp() ?? false;
    await this.apply([next]);
    return true;
  }

  /** Each server lists the tools that the recorded run had from it, and today's config chooses among them. */
  equip(run: RunRow): Promise<void> {
    const serverOf = (server: string): Promise<ToolServer> => {
      const tools = this.recorded.remote_tools.filter((tool) => tool.server === server);
      const absent = () => Promise.reject(new Error('the recording has none of its tools'));
      return Promise.resolve({
        list: tools.length > 0 ? () => Promise.resolve({ tools, faults: [] }) : absent,
        call: absent,
      });
    };
    return equip({ ...this.services, remote: { serverOf } as unknown as Remote }, run);
  }
}
