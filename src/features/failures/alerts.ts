import { Injectable } from '@nestjs/common';
import { z } from 'zod';
import { Duration, durationMs } from '../../domain/scalars.js';
import { LiveConfig } from '../../kernel/index.js';
import { Chore } from '../../platform/service/chore.js';
import { Log } from '../../platform/service/log.js';
import { Store } from '../../platform/store/store.js';
import type { WorkerPlugin } from '../shared/feature.js';
import { defineSettings, optionalSection } from '../shared/settings.js';
import { queueDeliveries } from '../webhooks/deliver.js';
import { type Counted, countByGroup, describeGroup, ownFailures } from './groups.js';

const REST_MS = 5000;
const LONGEST_WINDOW_MS = 24 * 3_600_000;

const Threshold = z.strictObject({
  runs: z.int().min(1).default(10).describe('How many runs must fail in the same way'),
  within: Duration.refine(
    (text) => durationMs(text) >= 2 * REST_MS && durationMs(text) <= LONGEST_WINDOW_MS,
    'from 10s to 24h',
  )
    .default('10m')
    .describe('The time in which they must do so, from `10s` to `24h`'),
});

export const alertSettings = defineSettings(
  { failure_alerts: optionalSection(Threshold).describe('When the webhook event `failures.spiked` is sent') },
  ({ failure_alerts }) => failure_alerts,
);

/**
 * Sends `failures.spiked` when enough runs have failed alike within the window. That burst lasts until the group has
 * been under the threshold for a whole window, and only then can it be reported again.
 */
@Injectable()
export class FailureAlerts implements WorkerPlugin {
  readonly chores = [new Chore('failure alerts', REST_MS, () => this.check())];

  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly log: Log,
  ) {}

  async check(now = Date.now()): Promise<void> {
    const { db } = this.store;
    const { runs, within } = alertSettings.of(this.live.current);
    const recent = ownFailures(db).where('at', '>', now - durationMs(within));
    const spiking = await countByGroup(recent)
      .having((eb) => eb.fn.count('run_id').distinct(), '>=', runs)
      .execute();
    for (const counted of spiking) await this.#noteBurst(counted, within);
    if (spiking.length > 0)
      await db
        .deleteFrom('failure_bursts')
        .where('last_at', '<', now - 2 * LONGEST_WINDOW_MS)
        .execute();
  }

  async #noteBurst(counted: Counted, within: string): Promise<void> {
    const { group_id, last_at } = counted;
    const begun = await this.store.transact(async (tx) => {
      const { db } = tx;
      await tx.lockName(`failure burst ${group_id}`);
      const bursts = db.selectFrom('failure_bursts').select('last_at').where('group_id', '=', group_id);
      const known = (await bursts.executeTakeFirst())?.last_at ?? -Infinity;
      if (known >= last_at) return undefined;
      await db
        .insertInto('failure_bursts')
        .values({ group_id, last_at })
        .onConflict((conflict) => conflict.column('group_id').doUpdateSet({ last_at }))
        .execute();
      if (last_at - known <= durationMs(within)) return undefined;
      const group = await describeGroup(ownFailures(db), counted);
      const [latestRun] = group?.run_ids ?? [];
      if (!group || !latestRun) return undefined;
      const change = await tx.lockRun(latestRun);
      await queueDeliveries(change, this.live.current, [
        { type: 'failures.spiked', data: { group, within } },
      ]);
      return { tenant: change.run.tenant, agent: group.agent, code: group.code, runs: group.runs };
    });
    if (begun) this.log.warn({ ...begun, group: group_id, within }, 'many runs have failed in the same way');
  }
}
