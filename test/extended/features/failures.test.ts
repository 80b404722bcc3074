import { describe, expect, test } from '@jest/globals';
import { BulkCancel, BulkDecision, BulkReplay } from '../../../src/domain/bulk.js';
import { FailureQuery, shapeOf } from '../../../src/domain/failures.js';
import { RunQuery } from '../../../src/domain/run.js';
import { FailureAlerts } from '../../../src/features/failures/alerts.js';
import { listFailures } from '../../../src/features/failures/groups.js';
import { BulkCancels } from '../../../src/kernel/bulk/cancel.js';
import { BulkReplays } from '../../../src/kernel/bulk/replay.js';
import { ROOT_CALLER } from '../../../src/kernel/tenants/keys.js';
import { listRuns } from '../../../src/kernel/views/runs.js';
import { describeEachDatabase } from '../../support/databases.js';
import { useCleanup, useOutside } from '../../support/hooks.js';
import { answer, configFor, use } from '../../support/outside.js';
import { Stepper } from '../../support/stepper.js';

const outside = useOutside();
const defer = useCleanup();

describe('the shape of a message', () => {
  test.each([
    ['numbers', 'Order 17 took 2.5s', 'Order 40112 took 11s'],
    ['ids', 'No row 9f1c-77ab in run_01ab', 'No row 0b2e-c3d4 in run_77ff'],
    ['quoted names', 'No user "ada"', 'No user "grace"'],
    [
      'paths and addresses',
      'Cannot send /tmp/a.txt to ada@example.org',
      'Cannot send out/b.pdf to g@example.com',
    ],
    ['line breaks', 'It broke.\r\nBadly.', 'It broke. Badly.'],
  ])('is the same with other %s', (_what, one, other) => {
    expect(shapeOf(one)).toBe(shapeOf(other));
  });

  test.each([
    ['HTTP status', 'HTTP 404: no', 'HTTP 500: no'],
    ['cause in JSON', '{"error":"sold_out"}', '{"error":"forbidden"}'],
    ['cause in spaced JSON', '{"error": "sold_out"}', '{"error": "forbidden"}'],
    ['wording in Chinese', '库存不足', '没有权限'],
  ])('differs with another %s', (_what, one, other) => {
    expect(shapeOf(one)).not.toBe(shapeOf(other));
  });
});

describe('a request about many runs', () => {
  test.each([[{}], [{ metadata: {} }], [{ q: ' ' }], [{ limit: 5 }]])(
    'does not cancel everything for %j',
    (body) => {
      expect(BulkCancel.safeParse(body).success).toBe(false);
    },
  );

  test.each([
    ['names no approval', {}],
    ['has both ids and filters', { approval_ids: ['apr_1'], agent: 'clerk' }],
    ['edits arguments', { approval_ids: ['apr_1'], arguments: { n: 1 } }],
  ])('decides nothing if it %s', (_what, body) => {
    expect(BulkDecision.safeParse({ decision: 'approve', ...body }).success).toBe(false);
  });
});

describeEachDatabase((database) => {
  async function open(more: object = {}) {
    const service = await new Stepper(defer, { ...configFor(outside), ...more }).open(database);
    const { store, get } = service.services;
    outside.tools.look = ({ args }) => ({ status: 404, body: `No order ${args.n}` });
    return {
      service,
      apologise: (n = 1) => service.complete(outside.task(use('look', { n }), answer('Sorry.'))),
      refused: () => service.complete(outside.task({ error: { status: 401, message: 'Bad key' } })),
      groups: async (filter = {}, tenant = 'default') =>
        (await listFailures(store, tenant, FailureQuery.parse(filter))).data,
      runs: async (filter: object) =>
        (await listRuns(store, 'default', RunQuery.parse(filter))).data.map(({ id }) => id),
      replay: async (body: object) =>
        (await get(BulkReplays).replayMatching(ROOT_CALLER, BulkReplay.parse(body))).data,
      cancel: (body: object) => get(BulkCancels).cancelMatching(ROOT_CALLER, BulkCancel.parse(body)),
    };
  }

  describe('failures', () => {
    test('that are alike make one group, and the largest group comes first', async () => {
      const { apologise, refused, groups } = await open();
      const [first, second, failed] = [await apologise(1), await apologise(22), await refused()];
      expect(await groups()).toMatchObject([
        {
          kind: 'call',
          agent: 'clerk',
          code: 'tool_error',
          tool: 'look',
          count: 2,
          run_ids: [second, first],
        },
        { kind: 'run', code: 'provider_auth', tool: null, count: 1, run_ids: [failed] },
      ]);
    });

    test('of one run count as several failures in one run', async () => {
      const { service, groups } = await open();
      const run = await service.complete(
        outside.task(use('look', { n: 1 }), use('look', { n: 2 }), answer('No.')),
      );
      expect(await groups()).toMatchObject([{ count: 2, runs: 1, run_ids: [run] }]);
    });

    test('take the filters of runs, and stay within their tenant', async () => {
      const { service, apologise, refused, groups } = await open();
      await apologise();
      await refused();
      const task = outside.taskFor('Find the kayak', use('look'), answer('Sorry.'));
      const run = await service.complete(task, { metadata: { team: 'a' } });
      expect(await groups({ q: 'kayak' })).toMatchObject([{ run_ids: [run] }]);
      expect(await groups({ metadata: { team: 'a' } })).toMatchObject([{ run_ids: [run] }]);
      expect(await groups({ error_code: 'provider_auth' })).toMatchObject([{ kind: 'run' }]);
      expect(await groups({ failed_before: '2001-01-01' })).toEqual([]);
      expect(await groups({}, 'other')).toEqual([]);
    });

    test('leave out a call that a person denied', async () => {
      const { service, groups } = await open();
      const run = await service.submit(outside.task(use('pay'), answer('ok')));
      await service.decide((await service.advance(run))[0], { decision: 'deny' });
      await service.advance(run);
      expect(await groups()).toEqual([]);
    });

    test('do not count an error again that a replay reuses, though failed_tool finds that replay', async () => {
      const { service, apologise, groups, runs } = await open();
      const run = await apologise();
      const replay = await service.replay(run);
      expect(await groups()).toMatchObject([{ count: 1 }]);
      expect(await runs({ failed_tool: 'look' })).toEqual([replay, run]);
    });
  });

  describe('a bulk replay by failed_tool', () => {
    test('starts a completed run again at the tool’s first failed call, once', async () => {
      const { service, refused, replay, runs } = await open();
      const task = outside.task(use('pay'), use('look', { n: 1 }), use('look', { n: 2 }), answer('done'));
      const run = await service.complete(task, { agent: 'free' });
      await refused();
      outside.tools = {};
      const replayed = await replay({ failed_tool: 'look', per_minute: 60_000 });
      expect(replayed).toMatchObject([{ run_id: run, status: 'completed', error: null, from_step: 4 }]);
      await service.advance(replayed[0]!.replay_id!);
      expect(outside.hits.map(({ tool }) => tool)).toEqual(['pay', 'look', 'look', 'look', 'look']);
      expect(await runs({ failed_tool: 'look' })).toEqual([run]);
      expect(await replay({ failed_tool: 'look' })).toEqual([]);
    });

    test('refuses a run that is still live', async () => {
      const { service, replay } = await open();
      await service.advance(await service.submit(outside.task(use('look'), use('pay'))));
      expect(await replay({ failed_tool: 'look' })).toMatchObject([
        { replay_id: null, refusal: { code: 'run_live' } },
      ]);
    });

    test('does not queue behind a run that was submitted for next week', async () => {
      const { service, apologise, replay } = await open();
      await apologise();
      const start_at = new Date(Date.now() + 7 * 86_400_000).toISOString();
      await service.submit(outside.task(answer('ok')), { start_at });
      const [listed] = await replay({ failed_tool: 'look', dry_run: true });
      expect(Date.parse(listed!.starts_at!)).toBeLessThanOrEqual(Date.now());
    });
  });

  test('a bulk cancel takes the live runs that match, newest first, a page at a time', async () => {
    const { service, apologise, cancel } = await open();
    await apologise();
    await service.submit(outside.task(answer('ok')), { agent: 'free' });
    const live = [];
    for (const _ of [1, 2, 3]) live.unshift(await service.submit(outside.task(answer('ok'))));
    const idsOf = async (body: object) =>
      (await cancel({ agent: 'clerk', ...body })).data.map(({ run_id }) => run_id);
    expect(await idsOf({ dry_run: true })).toEqual(live);
    expect(await cancel({ agent: 'clerk', limit: 2 })).toMatchObject({ next_cursor: live[1] });
    expect(await idsOf({})).toEqual([live[2]]);
  });

  describe('the alert about a group', () => {
    async function alerting() {
      const webhooks = {
        chat: { url: `${outside.url}/tool/chat`, format: 'slack', events: ['failures.spiked'] },
      };
      const opened = await open({ webhooks, failure_alerts: { runs: 2, within: '1m' } });
      const { store, get } = opened.service.services;
      return {
        ...opened,
        check: () => Promise.all([1, 2, 3].map(() => get(FailureAlerts).check())),
        sent: async () =>
          (await store.db.selectFrom('deliveries').select('body').execute()).map(
            ({ body }) => JSON.parse(body).text,
          ),
        async age(ms: number) {
          await store.db
            .updateTable('failures')
            .set((eb) => ({ at: eb('at', '-', ms) }))
            .execute();
          await store.db
            .updateTable('failure_bursts')
            .set((eb) => ({ last_at: eb('last_at', '-', ms) }))
            .execute();
        },
      };
    }

    test('is not sent for one run that fails often, or for runs that fail in different ways', async () => {
      const { service, refused, check, sent } = await alerting();
      await service.complete(outside.task(use('look', { n: 1 }), use('look', { n: 2 }), answer('No.')));
      await refused();
      await check();
      expect(await sent()).toEqual([]);
    });

    test('is sent once for a burst that outlasts the window, however many workers look', async () => {
      const { apologise, check, sent, age } = await alerting();
      for (const n of [1, 2, 3, 4]) {
        await apologise(n);
        await check();
        await age(40_000);
      }
      expect(await sent()).toEqual([
        expect.stringContaining('*clerk* has had a call fail in 2 runs within 1m (tool_error).'),
      ]);
    });

    test('is sent again for a new burst after a quiet window', async () => {
      const { apologise, check, sent, age } = await alerting();
      for (const _ of [1, 2]) {
        await apologise();
        await apologise();
        await check();
        await age(61_000);
      }
      expect(await sent()).toHaveLength(2);
    });

    test('quotes a tool’s words, so that they mention nobody in Slack', async () => {
      const { apologise, check, sent } = await alerting();
      outside.tools.look = () => ({ status: 404, body: '``` <!channel>' });
      await apologise();
      await apologise();
      await check();
      expect(await sent()).toEqual([expect.stringContaining('ˋˋˋ &lt;!channel&gt;')]);
    });
  });
});
