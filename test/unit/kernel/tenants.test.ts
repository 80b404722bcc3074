import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { sql } from 'kysely';
import { Webhook } from 'standardwebhooks';
import { costNanos } from '../../../src/domain/money.js';
import { NewWebhook } from '../../../src/domain/webhook.js';
import { Deliveries } from '../../../src/features/webhooks/deliver.js';
import { Webhooks, listDeliveries } from '../../../src/features/webhooks/manage.js';
import { listAudit } from '../../../src/kernel/tenants/audit.js';
import { ROOT_CALLER, createKey, revokeKey } from '../../../src/kernel/tenants/keys.js';
import { listUsage } from '../../../src/kernel/tenants/usage.js';
import { Vault } from '../../../src/kernel/tenants/vault.js';
import { getRun } from '../../../src/kernel/views/runs.js';
import type { ModelResult } from '../../../src/platform/models/provider.js';
import { Keyring } from '../../../src/platform/secrets/keyring.js';
import { Secrets } from '../../../src/platform/secrets/secrets.js';
import { pack } from '../../../src/platform/store/tables.js';
import { TemporalAccess } from '../../../src/platform/temporal/link.js';
import { describeEachDatabase } from '../../support/databases.js';
import { useCleanup } from '../../support/hooks.js';
import { openServices, isCurrent } from '../../support/in-process.js';
import { type Outside, PRICE, configFor } from '../../support/outside.js';
import { latch } from '../../support/until.js';

const defer = useCleanup();
const signal = () => new AbortController().signal;
const configWith = (quotas: object = {}) => ({
  ...configFor({ url: 'http://127.0.0.1:9' } as Outside),
  quotas,
});
const reply = (usage: any): ModelResult => ({
  ok: true,
  reply: {
    provider: 'mock',
    model: 'small-1',
    text: '',
    stop: 'end',
    calls: [{ id: '', name: 'none', arguments: `{"n":${Math.random()}}` }],
    usage,
  },
});

test('each of several vault keys is redacted', () => {
  const { redact } = new Secrets(new Map(), { PERDURE_VAULT_KEY: 'the-new-one,the-old-one' });
  expect(redact('the-old-one')).toBe('[redacted]');
});

test('a generated vault key is there after a restart', () => {
  const folder = mkdtempSync(join(tmpdir(), 'keyring-'));
  defer(() => rmSync(folder, { recursive: true }));
  const keyring = () => new Keyring(undefined, join(folder, 'vault-key'));
  expect(keyring().open(keyring().seal('the value', 'a/b'), 'a/b')).toBe('the value');
});

describeEachDatabase((database) => {
  test('a key that several revoke at once is revoked once', async () => {
    const { store } = await openServices(defer, database, configWith());
    const { id } = await createKey(store, ROOT_CALLER, { roles: ['read'] });
    await Promise.all(Array.from({ length: 8 }, () => revokeKey(store, ROOT_CALLER, id)));
    expect((await listAudit(store.db, ROOT_CALLER, { type: 'key.revoked', limit: 9 })).data).toHaveLength(1);
  });

  test('no order of reserve, settle, crash and top-up passes a run’s cap or its tenant’s quota', async () => {
    const QUOTA_USD = 0.07;
    const services = await openServices(defer, database, configWith({ '*': { usd_per_day: QUOTA_USD } }));
    const move = fc.tuple(
      fc.nat(2),
      fc.constantFrom('attempt', 'attempt', 'attempt', 'answer', 'answer', 'refuse', 'cut', 'top up'),
      fc.double({ min: 0, max: 1, noNaN: true }),
    );
    const seen = { tenants: 0, byCap: 0, byQuota: 0 };

    const property = fc.asyncProperty(fc.array(move, { minLength: 25, maxLength: 40 }), async (moves) => {
      const caller = { ...ROOT_CALLER, tenant: `t${++seen.tenants}` };
      const submit = () =>
        services.submissions.submit(caller, { agent: 'free', input: 'x', budget: { max_usd: 0.03 } });
      // `owed` is the provider's own ledger. A call in flight counts in full, as it may yet be billed so.
      const runs = [await submit(), await submit(), await submit()].map((id) => ({
        id,
        step: 1,
        cap: 0.03,
        owed: 0,
        open: [] as any[],
      }));

      for (const [index, action, share] of moves) {
        const run = runs[index]!;
        if (action === 'attempt') {
          // While one is open, this is the retry after its crash or timeout.
          const [called, answered] = [latch<any>(), latch<ModelResult>()];
          services.config.models.provider = () => ({
            retryForMs: 1e9,
            complete: (call) => (called.open(call), answered.opened),
          });
          const attempt = services.modelSteps.run({ runId: run.id, step: run.step }, signal(), isCurrent);
          const first: any = await Promise.race([attempt, called.opened]);
          if (first.kind === 'parked') seen[first.retryAfterMs ? 'byQuota' : 'byCap'] += 1;
          if (first.kind) continue;
          const most = {
            fresh_input: Math.ceil(JSON.stringify(first.prompt.transcript).length / 8),
            cached_input: 0,
            cache_write: 0,
            output: first.maxOutputTokens,
          };
          run.owed += costNanos(PRICE, most);
          run.open.push({ attempt, answered, most });
        } else if (action === 'top up') {
          await services.steering.changeBudget(caller, run.id, { max_usd: (run.cap += 0.01) });
        } else if (run.open.length > 0) {
          const { attempt, answered, most } = run.open.splice(
            Math.floor(share * (run.open.length - 1)),
            1,
          )[0];
          const usage = { ...most, output: Math.floor(most.output * share) };
          const failure = { code: 'provider_unavailable', message: '', isTransient: true };
          answered.open(
            action === 'answer'
              ? reply(usage)
              : {
                  ok: false,
                  failure,
                  partial: action === 'cut' ? { ...(reply(undefined) as any).reply, stop: 'cut_off' } : null,
                },
          );
          run.owed -=
            costNanos(PRICE, most) -
            (action === 'answer' ? costNanos(PRICE, usage) : action === 'cut' ? costNanos(PRICE, most) : 0);
          run.step = (await attempt).nextStep ?? run.step;
        }
        expect(run.owed).toBeLessThanOrEqual(run.cap * 1e9 + 1);
        expect(runs.reduce((sum, { owed }) => sum + owed, 0)).toBeLessThanOrEqual(QUOTA_USD * 1e9);
      }

      let charged = 0;
      for (const run of runs) {
        await services.finalizer.finalize(run.id, { status: 'cancelled' });
        await Promise.all(
          run.open.map(({ answered, attempt }) => (answered.open(reply(undefined)), attempt)),
        );
        const { cost_usd } = (await getRun(services.store, caller.tenant, run.id)).usage;
        expect([cost_usd * 1e9 >= run.owed - 1, cost_usd <= run.cap + 1e-9]).toEqual([true, true]);
        charged += cost_usd;
      }
      const { data } = await listUsage(services.store.db, caller, { limit: 9, cursor: 0 });
      expect(data.reduce((sum, { cost_usd }) => sum + cost_usd, 0)).toBeCloseTo(charged, 9);
    });
    await fc.assert(property, { seed: 7860, numRuns: 12 });
    expect(Math.min(seen.byCap, seen.byQuota)).toBeGreaterThan(0);
  });

  test.each<[string, object, number]>([
    ['requests_per_minute', { requests_per_minute: 3 }, 3],
    ['tokens_per_minute', { tokens_per_minute: 1 }, 1],
    ['usd_per_month', { usd_per_month: 0.03 }, 2],
    ['concurrent_runs', { concurrent_runs: 4 }, 4],
  ])(
    '%s lets only so many of ten racing calls go, makes the rest wait, and binds no other tenant',
    async (_name, quotas, allowed) => {
      const services = await openServices(defer, database, configWith({ busy: quotas }));
      services.config.models.provider = () => ({ retryForMs: 0, complete: async () => reply(undefined) });
      const submit = (tenant: string) =>
        services.submissions.submit(
          { ...ROOT_CALLER, tenant },
          { agent: 'free', input: 'x', budget: { on_exceeded: 'fail' } },
        );
      const ids = await Promise.all([...Array(10).fill('busy'), 'idle'].map(submit));
      const verdicts: any[] = await Promise.all(
        ids.map((runId) => services.modelSteps.run({ runId, step: 1 }, signal(), isCurrent)),
      );
      expect([
        verdicts.pop().kind,
        verdicts.filter(({ kind }) => kind === 'calls').length,
        verdicts.filter(({ retryAfterMs }) => retryAfterMs > 0).length,
      ]).toEqual(['calls', allowed, 10 - allowed]);
    },
  );

  test('a minute’s quota frees itself as its calls grow old', async () => {
    const services = await openServices(defer, database, configWith({ default: { requests_per_minute: 1 } }));
    services.config.models.provider = () => ({ retryForMs: 0, complete: async () => reply(undefined) });
    const runId = await services.submissions.submit(ROOT_CALLER, { agent: 'free', input: 'x' });
    const step = async (number: number) =>
      (await services.modelSteps.run({ runId, step: number }, signal(), isCurrent)).kind;
    expect([await step(1), await step(3)]).toEqual(['calls', 'parked']);
    await services.store.db
      .updateTable('ledger')
      .set({ at: Date.now() - 61_000 })
      .execute();
    expect(await step(3)).toBe('calls');
  });

  test('the vault moves to a new key, opens nothing that was moved, and the audit trail cannot be changed', async () => {
    const { store } = await openServices(defer, database, configWith());
    const [older, newer] = [randomBytes(32).toString('hex'), randomBytes(32).toString('base64')];
    const vault = (keys: string) => new Vault(store, new Keyring(keys, undefined));
    await vault(older).put(ROOT_CALLER, 'a', 'token', 'the value');
    expect((await vault(newer).open('a')).get('token')).toBeUndefined();
    expect(await vault(newer).rotate(ROOT_CALLER)).toEqual({ resealed: 0, unreadable: ['a/token'] });
    expect(await vault(`${newer},${older}`).rotate(ROOT_CALLER)).toEqual({ resealed: 1, unreadable: [] });
    expect([
      (await vault(newer).open('a')).get('token'),
      (await vault(older).open('a')).get('token'),
    ]).toEqual(['the value', undefined]);
    await store.db.updateTable('secrets').set({ tenant: 'b' }).execute();
    expect((await vault(newer).open('b')).get('token')).toBeUndefined();
    expect(() => vault('short')).toThrow(/PERDURE_VAULT_KEY.*32 bytes/);

    for (const statement of [sql`delete from audit`, sql`update audit set key = 'x'`]) {
      await expect(statement.execute(store.db)).rejects.toMatchObject({
        message: expect.stringMatching(/append-only/),
      });
    }
  });

  test('a webhook’s address and signing secret are sealed, and it is still signed after a rotation', async () => {
    const received: { url?: string; headers: any }[] = [];
    const server = createServer((request, response) => void (received.push(request), response.end()));
    await once(server.listen(0, '127.0.0.1'), 'listening');
    defer(() => server.close().closeAllConnections());
    const host = `127.0.0.1:${(server.address() as any).port}`;
    const services = await openServices(defer, database, { ...configWith(), outbound: { allow: [host] } });
    const { db } = services.store;
    const [older, newer] = [randomBytes(32).toString('hex'), randomBytes(32).toString('hex')];
    const keyed = (keys: string) => {
      const { store, live } = services;
      const vault = new Vault(store, new Keyring(keys, undefined));
      return {
        vault,
        webhooks: new Webhooks(store, live, vault),
        deliveries: new Deliveries(store, live, vault, new TemporalAccess()),
      };
    };
    const settings = NewWebhook.parse({ url: `http://${host}/private-path` });

    await expect(keyed('').webhooks.create(ROOT_CALLER, settings)).rejects.toThrow(/PERDURE_VAULT_KEY/);
    const { id, secret } = await keyed(older).webhooks.create(ROOT_CALLER, settings);
    expect(JSON.stringify(await db.selectFrom('webhooks').selectAll().execute())).not.toMatch(
      /whsec_|private-path/,
    );
    expect(await keyed(newer).vault.rotate(ROOT_CALLER)).toEqual({
      resealed: 0,
      unreadable: [`default/${id}`],
    });
    expect(await keyed(`${newer},${older}`).vault.rotate(ROOT_CALLER)).toEqual({
      resealed: 1,
      unreadable: [],
    });

    const run_id = await services.submissions.submit(ROOT_CALLER, { agent: 'free', input: 'x' });
    const delivery = { id: 'msg_1', round: 1 };
    await db
      .insertInto('deliveries')
      .values({
        ...delivery,
        run_id,
        tenant: 'default',
        webhook: id,
        type: 'run.completed',
        status: 'pending',
        created_at: 0,
        attempts: pack([]),
        body: '{}',
      })
      .execute();
    expect(await keyed(older).deliveries.attempt({ ...delivery, attempt: 1 })).toBeGreaterThan(0);
    expect(await keyed(newer).deliveries.attempt({ ...delivery, attempt: 2 })).toBeNull();
    expect((await listDeliveries(db, ROOT_CALLER, { limit: 1 })).data[0]!.attempts).toMatchObject([
      { error: expect.stringMatching(/PERDURE_VAULT_KEY/) },
      { error: null },
    ]);
    expect(received.map(({ url, headers }) => [url, new Webhook(secret!).verify('{}', headers)])).toEqual([
      ['/private-path', {}],
    ]);
  });
});
