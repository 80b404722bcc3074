import { Injectable } from '@nestjs/common';
import { stringify } from 'safe-stable-stringify';
import type { Intervention, RecordedRun, Recording } from '../../../domain/recording.js';
import { type Redact, redactData } from '../../../domain/redaction.js';
import type { Difference } from '../../../domain/verification.js';
import {
  Finalizer,
  LiveConfig,
  ModelSteps,
  Submissions,
  ToolSteps,
  definitionOf,
  modeWithin,
  refreshWaiting,
} from '../../../kernel/index.js';
import { type RunChange, Store } from '../../../platform/store/store.js';
import { type RunRow, pack } from '../../../platform/store/tables.js';
import { RemoteTools } from '../../remote/remote-tools.js';
import type { ToolServer } from '../../remote/server.js';
import { DirectedRuns } from '../../strategies/direct.js';
import { Assigner } from '../../sub-agents/assign.js';

/** What a workflow would drive. Verifying stands in for the workflow, and drives them itself. */
@Injectable()
export class Stage {
  constructor(
    readonly store: Store,
    readonly live: LiveConfig,
    readonly submissions: Submissions,
    readonly modelSteps: ModelSteps,
    readonly toolSteps: ToolSteps,
    readonly finalizer: Finalizer,
    readonly directedRuns: DirectedRuns,
    readonly assigner: Assigner,
    readonly remoteTools: RemoteTools,
  ) {}
}

export interface Trial {
  stage: Stage;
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
    this.compare = new Comparer(recorded, trial.stage.live.current.secrets.redact);
    this.#unapplied = [...recorded.steps.flatMap((step) => step.preceded_by), ...recorded.last_changes];
  }

  get stage(): Stage {
    return this.trial.stage;
  }

  change<T>(work: (change: RunChange) => Promise<T>): Promise<T> {
    return this.stage.store.changeRun(this.id, work);
  }

  async apply(interventions: Intervention[]): Promise<void> {
    for (const each of interventions.filter((one) => this.#unapplied.includes(one))) {
      this.#unapplied.splice(this.#unapplied.indexOf(each), 1);
      await this.change(async (change) => {
        if ('budget' in each) change.update({ budget: pack(each.budget), shortfall: null });
        else {
          const { environment } = await definitionOf(change.db, change.run);
          change.update({ mode: modeWithin(each.mode, environment.mode) });
        }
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
  equip(run: RunRow): Promise<unknown> {
    const serverOf = (server: string): Promise<ToolServer> => {
      const tools = this.recorded.remote_tools.filter((tool) => tool.server === server);
      const absent = () => Promise.reject(new Error('the recording has none of its tools'));
      return Promise.resolve({
        list: tools.length > 0 ? () => Promise.resolve({ tools, faults: [] }) : absent,
        call: absent,
      });
    };
    return this.stage.remoteTools.equip(run, { serverOf });
  }
}

export class Diverged extends Error {
  constructor(readonly difference: Difference) {
    super(`The ${difference.what} differs`);
  }
}

/** The recording stops here, as its run did. */
export class RecordingEnded extends Error {}

export type Place = Pick<Difference, 'step' | 'what' | 'part'>;

export const ENDING: Place = { step: null, what: 'outcome', part: 'ending' };

const asText = (value: unknown) =>
  typeof value === 'string' ? value : (stringify(value, null, 2) ?? 'nothing');

/** Compares one recorded run with today's. What is today's is redacted first, as the recording was. */
export class Comparer {
  constructor(
    private readonly run: { id: string; agent: string },
    private readonly redact: Redact,
  ) {}

  /** Throws `Diverged`. */
  same(place: Place, recorded: unknown, now: unknown): void {
    if (asText(recorded) === asText(now)) return;
    const redacted = asText(redactData(now, this.redact));
    if (asText(recorded) !== redacted) throw this.differ(place, asText(recorded), redacted);
  }

  differ(place: Place, recorded: string, now: string): Diverged {
    return new Diverged({ run_id: this.run.id, agent: this.run.agent, ...place, recorded, now });
  }
}
