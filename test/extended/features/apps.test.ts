import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { Webhook } from 'standardwebhooks';
import { ROOT_CALLER } from '../../../src/kernel/index.js';
import { ToolError, createApp, defineAgent, defineTool, z } from '../../../src/sdk/index.js';
import { APP_SECRET, DeployedApp } from '../../support/app.js';
import { useCleanup, useOutside } from '../../support/hooks.js';
import { answer, configFor, use } from '../../support/outside.js';
import { Stepper } from '../../support/stepper.js';

const outside = useOutside();
const defer = useCleanup();

const SUPPORT = { agent: 'support' };
const support = defineAgent({ model: 'small', tools: ['refund'] });
const parameters = z.object({ amount: z.number(), currency: z.string().default('EUR') });

async function open({ tool = {}, agent = {}, entry = {} }: Record<string, object> = {}) {
  const ledger: unknown[] = [];
  const partsWith = (changes: object = {}, agentChanges: object = {}) => {
    const run = (args: unknown) => (ledger.push(args), 'refunded');
    const refund = defineTool({ description: 'Refund', parameters, run, ...tool, ...changes });
    return { agents: { support: { ...support, ...agent, ...agentChanges } }, tools: { refund } };
  };
  const app = await DeployedApp.start(defer, partsWith());
  const service = new Stepper(defer, configFor(outside));
  Object.assign(service.env, { APP_SECRET, BANK: 'the-bank-token', OTHER: 'another-token' });
  service.config.secrets = { app: { env: 'APP_SECRET' }, bank: { env: 'BANK' }, other: { env: 'OTHER' } };
  service.config.apps = { shop: { url: app.url, secret: 'app', ...entry } };
  await service.open();
  const begin = (fields = {}) =>
    service.begin(outside.task(use('refund', { amount: 5 }), answer('ok')), { ...SUPPORT, ...fields });
  const problems = () => service.services.config.problems.join('\n');
  return { app, service, ledger, partsWith, begin, problems };
}

describe('a call to an app’s tool', () => {
  test('is approved with its defaults filled in, and runs on just those arguments', async () => {
    const { service, ledger, begin } = await open();
    const run = await begin();
    const [approval] = await service.pending(run);
    expect(approval.arguments).toEqual({ amount: 5, currency: 'EUR' });
    await service.decide(approval, { decision: 'approve' });
    expect((await service.ended(run)).result).toBe('refunded');
    expect(ledger).toEqual([{ amount: 5, currency: 'EUR' }]);
  });

  test('is refused by the app’s own refinement before anyone is asked', async () => {
    const strict = parameters.refine(({ amount }) => amount < 3, 'too much');
    const { service, begin } = await open({ tool: { parameters: strict } });
    const run = await begin();
    expect((await service.ended(run)).result).toContain('too much');
    expect(await service.approvals(run)).toEqual([]);
  });

  test('is given its run, its tenant, its context and only the secrets that the entry lists', async () => {
    const run = (_args: unknown, call: any) => {
      expect(call.secret('bank')).toBe('the-bank-token');
      expect(() => call.secret('other')).toThrow('no secret named "other" (known: bank)');
      return [call.runId, call.step, call.idempotencyKey, call.tenant, call.context, call.secret('bank')];
    };
    const { service, begin } = await open({ tool: { effect: 'read', run }, entry: { secrets: ['bank'] } });
    const id = await begin({ context: { customer: 7 } });
    const { result } = await service.ended(id);
    expect(JSON.parse(result)).toEqual([id, 2, `${id}-2`, 'default', { customer: 7 }, '[redacted]']);
  });

  test.each([
    ['is put to a person if it throws', new Error('The bank hung up.'), { kind: 'wait' }],
    ['just fails if it throws a `ToolError`', new ToolError('No such order.'), { kind: 'done' }],
  ])('that is external %s', async (_what, error, verdict) => {
    const tool = { run: () => Promise.reject(error) };
    const { service, begin } = await open({ tool, agent: { approval: { policy: 'auto' } } });
    expect(await service.settle(await begin())).toMatchObject(verdict);
  });

  test.each<[string, () => unknown, string]>([
    ['throws a plain object', () => Promise.reject({ code: 42 }), '{"code":42}'],
    ['returns an error', () => new Error('Declined'), 'Error: Declined'],
    ['returns a response', () => new Response('No such order', { status: 404 }), 'HTTP 404: No such order'],
  ])('that %s shows the model what that says', async (_what, run, result) => {
    const { service, begin } = await open({ tool: { effect: 'read', run } });
    expect((await service.ended(await begin())).result).toBe(result);
  });

  test('can be deferred', async () => {
    const tool = { effect: 'idempotent', run: (_args: unknown, call: any) => call.defer() };
    const { service, begin } = await open({ tool, agent: { approval: { policy: 'auto' } } });
    expect(await service.settle(await begin())).toMatchObject({ kind: 'parked', reason: 'callback' });
  });

  test('waits if the app is down when the model makes it, and is then checked and asked about', async () => {
    const { app, service, partsWith, begin } = await open();
    app.takeDown();
    const run = await begin();
    expect(await service.settle(run)).toMatchObject({ kind: 'parked', reason: 'outage' });
    expect(await service.approvals(run)).toEqual([]);
    app.deploy(partsWith());
    expect(await service.settle(run)).toMatchObject({ kind: 'wait' });
    expect(await service.pending(run)).toMatchObject([{ arguments: { amount: 5, currency: 'EUR' } }]);
    expect((await service.view(run)).retrying).toBeNull();
  });

  test('shares a probe with the others that wait to be checked', async () => {
    const { app, service, begin } = await open();
    app.takeDown();
    const runs = [];
    while (runs.length < 6) runs.push(await begin());
    for (const run of runs) await service.settle(run);
    app.requests = 0;
    for (const run of runs) await service.settle(run);
    expect(app.requests).toBeLessThan(runs.length / 2);
  });

  test('cannot be edited while the app is down', async () => {
    const { app, service, begin } = await open();
    const [approval] = await service.pending(await begin());
    app.takeDown();
    const edit = { decision: 'approve', arguments: { amount: 1, currency: 'EUR' } };
    await expect(service.decide(approval, edit)).rejects.toMatchObject({ code: 'not_ready' });
  });

  test('waits if the app has another secret, and says so', async () => {
    const { app, service, ledger, partsWith, begin } = await open({ tool: { effect: 'read' } });
    const run = await begin();
    app.deploy({ ...partsWith(), secret: `whsec_${Buffer.alloc(32, 4).toString('base64')}` });
    expect((await service.settle(run)).reason).toBe('outage');
    expect((await service.view(run)).retrying.message).toMatch(/HTTP 401.*Check the secret/);
    expect(ledger).toEqual([]);
  });

  test('does not run unasked if a deploy has made its tool stricter meanwhile', async () => {
    const { app, service, ledger, partsWith, begin } = await open({ tool: { effect: 'read' } });
    const run = await begin();
    app.deploy(partsWith({ effect: 'external' }));
    expect((await service.settle(run)).reason).toBe('outage');
    await service.reload();
    await service.settle(run);
    expect(await service.pending(run)).toMatchObject([{ kind: 'tool_call' }]);
    expect(ledger).toEqual([]);
  });

  test('is asked about again if a deploy would change its approved arguments', async () => {
    const { app, service, ledger, partsWith, begin } = await open();
    const run = await begin();
    await service.decide((await service.pending(run))[0], { decision: 'approve' });
    app.deploy(partsWith({ parameters: parameters.extend({ all: z.boolean().default(true) }) }));
    await service.settle(run);
    expect(await service.pending(run)).toMatchObject([{ arguments: { amount: 5, all: true } }]);
    expect(ledger).toEqual([]);
  });
});

describe('an app’s description', () => {
  test('is noticed when it changes', async () => {
    const { app, service, partsWith } = await open();
    const hasChanged = async () =>
      (await Promise.all(service.services.config.attachments.map((each) => each.hasChanged?.()))).includes(
        true,
      );
    expect(await hasChanged()).toBe(false);
    app.deploy(partsWith({}, { instructions: 'Be brief.' }));
    expect(await hasChanged()).toBe(true);
  });

  test('stays while the app is down', async () => {
    const { app, service, problems } = await open();
    app.takeDown();
    await service.reload();
    expect(service.services.config.agents.has('support')).toBe(true);
    expect(problems()).toMatch(/apps\.shop: .*HTTP 503.*last good description stays/);
  });

  test.each([
    [{ model: 'smal' }, /agents\.support\.model: no model named "smal"/],
    [{ instruction: 'Hi' }, /apps\.shop\.agents\.support: unknown key "instruction"/],
    [{ tenants: ['acme'] }, /does not name the tenant "acme"/],
    [{ mode: 'build-unsafe' }, /support\.mode: only an agent in the config/],
    [{ network: { allow: ['*.example.com', '10.0.0.5:80'] } }, /allow: "10\.0\.0\.5:80" is an address/],
    [{ network: { fetch_only: ['[::1]'] } }, /fetch_only: "\[::1\]" is an address/],
    [{ network: { allow: ['localhost:5432'] } }, /allow: "localhost:5432" is an address/],
    [{ mounts: [{ host: '/', at: '/mnt/all' }] }, /support\.mounts: only an agent in the config/],
  ])('with %j is set aside, and does not hold up the operator’s own edit', async (fault, message) => {
    const { app, service, partsWith, problems } = await open();
    app.deploy(partsWith({}, fault));
    service.config.agents.clerk.instructions = 'New';
    await service.reload();
    const { agents } = service.services.config;
    expect(agents.get('clerk')!.instructions).toBe('New');
    expect(agents.get('support')).toMatchObject({ model: 'small', mounts: [], tenants: ['default'] });
    expect(problems()).toMatch(message);
  });

  test.each([
    [{ agents: { clerk: { model: 'small' } } }, 'another agent has this name'],
    [{ tools: { pay: { description: 'Mine now', run() {} } } }, 'another tool has this name'],
  ])('cannot replace what the config has', async (parts, message) => {
    const { app, service, problems } = await open();
    app.deploy(parts);
    await service.reload();
    expect(problems()).toContain(message);
  });

  test('is taken in although two other apps have faults, each of which is named', async () => {
    const { app, service, partsWith, problems } = await open();
    app.deploy(partsWith({}, { description: 'New' }));
    for (const name of ['one', 'two']) {
      const { url } = await DeployedApp.start(defer, { agents: { [name]: { model: `no-${name}` } } });
      service.config.apps[name] = { url, secret: 'app' };
    }
    await service.reload();
    expect(service.services.config.agents.get('support')!.description).toBe('New');
    expect(problems()).toMatch(/no-one.*no-two/s);
  });

  test('that a worker has never had makes its calls wait, where they might have been denied', async () => {
    const { app, service, ledger, partsWith, begin } = await open();
    const run = await begin();
    await service.decide((await service.pending(run))[0], { decision: 'approve' });
    app.takeDown();
    rmSync(join(service.dir, 'apps'), { recursive: true });
    await service.reload();
    expect((await service.settle(run)).reason).toBe('outage');
    app.deploy(partsWith());
    await service.reload();
    expect((await service.ended(run)).result).toBe('refunded');
    expect(ledger).toHaveLength(1);
  });
});

describe('an app', () => {
  const acme = { ...ROOT_CALLER, tenant: 'acme' };

  test('serves only the tenant `default`, unless its entry names others', async () => {
    const { service } = await open();
    const task = outside.task(use('refund', { amount: 5 }), answer('ok'));
    await expect(service.submit(task, SUPPORT, acme)).rejects.toMatchObject({ code: 'unknown_agent' });
    service.config.agents.free.tools = ['*'];
    await service.reload();
    const toolsOf = (tenant: string) =>
      service.services.config.define('free', {}, tenant).definition.tools.map(({ name }) => name);
    expect(toolsOf('default')).toContain('refund');
    expect(toolsOf('acme')).not.toContain('refund');
    service.config.apps.shop.tenants = '*';
    await service.reload();
    expect(await service.submit(task, SUPPORT, acme)).toMatch(/^run_/);
  });

  test('has a run refused whose context does not fit its agent', async () => {
    const { begin } = await open({ agent: { context_schema: z.object({ customer: z.string() }) } });
    await expect(begin({ context: { customer: 17 } })).rejects.toMatchObject({
      errors: [{ field: 'context.customer' }],
    });
  });

  const describing = '{"version":1,"type":"describe"}';
  function signed(secret: string, { at = new Date(), body = describing } = {}): Request {
    const headers = {
      'webhook-id': 'msg_1',
      'webhook-timestamp': String(Math.floor(at.getTime() / 1000)),
      'webhook-signature': new Webhook(secret).sign('msg_1', at, describing),
    };
    return new Request('http://app.example.test/', { method: 'POST', headers, body });
  }
  const OLD_SECRET = `whsec_${Buffer.alloc(32, 5).toString('base64')}`;

  test.each<[string, any, () => Request, number]>([
    ['a signed request', APP_SECRET, () => signed(APP_SECRET), 200],
    ['one signed with the old of two secrets', [APP_SECRET, OLD_SECRET], () => signed(OLD_SECRET), 200],
    ['an unsigned one', APP_SECRET, () => new Request('http://app.example.test/'), 401],
    ['one signed with another secret', APP_SECRET, () => signed(OLD_SECRET), 401],
    ['one whose body was changed', APP_SECRET, () => signed(APP_SECRET, { body: `${describing} ` }), 401],
    [
      'one that is an hour old',
      APP_SECRET,
      () => signed(APP_SECRET, { at: new Date(Date.now() - 36e5) }),
      401,
    ],
    ['any, if its variable was not set', undefined, () => signed(APP_SECRET), 401],
  ])('answers %s', async (_what, secret, request, status) => {
    expect((await createApp({ secret }).fetch(request())).status).toBe(status);
  });

  test.each<[any, RegExp]>([
    [{ tools: { refund: { description: 'Refund' } } }, /^tools\.refund: run: expected a function/],
    [{ tools: { 'a refund': { description: 'Refund', run() {} } } }, /^tools\.a refund: use 1 to 64/],
    [{ tools: [] }, /^tools: expected an object/],
    [{ tool: {} }, /not "tool"/],
    [{ secret: 'hunter 2' }, /^secret: expected "whsec_"/],
  ])('is refused at once for %j', (options, message) => {
    expect(() => createApp(options)).toThrow(message);
  });
});
