import { afterAll, describe, expect, test } from '@jest/globals';
import { createDatabase, describeEachDatabase } from '../support/databases.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { testWithSandbox } from '../support/needs.js';
import { type Task, answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { childrenOf } from '../support/trees.js';
import { until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup(afterAll);

const sent = () => outside.hits.filter(({ tool }) => tool !== 'hook').map(({ tool }) => tool);
const delegate = ({ input }: Task) => use('delegate', { task: input });

function configure(config: any, env: Record<string, string | undefined>) {
  const { look } = config.tools;
  config.tools.flaky = { ...look, url: `${outside.url}/tool/flaky`, retry_for: '1s' };
  config.tools.patient = {
    ...look,
    url: `${outside.url}/tool/patient`,
    retry_for: '1s',
    on_unavailable: 'tell_model',
  };
  Object.assign(config.agents.free, {
    tools: ['look', 'pay', 'flaky', 'patient', 'python', 'sleep'],
    delegates: ['free'],
  });
  config.agents.clerk.delegates = ['free'];
  config.agents.asker = { ...config.agents.clerk, delegates: ['clerk'] };
  const steps = [
    { id: 'work', agent: 'free', task: '${input}' },
    { id: 'file', tool: 'save' },
  ];
  config.agents.line = { ...config.agents.free, tools: ['save'], strategy: 'pipeline', options: { steps } };
  config.agents.noisy = { ...config.agents.clerk };
  config.failure_alerts = { runs: 3 };
  config.secrets = { signing: { env: 'SIGNING' } };
  env.SIGNING = `whsec_${Buffer.alloc(32, 7).toString('base64')}`;
  config.webhooks = {
    ops: {
      url: `${outside.url}/tool/hook`,
      secret: 'signing',
      agents: ['noisy'],
      events: ['failures.spiked'],
    },
  };
}

describeEachDatabase((database) => {
  const service = useService(outside, async (service) => {
    configure(service.config, service.env);
    service.env.DATABASE_URL = await createDatabase(database, defer);
  });
  // Each test labels its runs, and its filters name that label.
  let nights = 0;
  function newNight() {
    const metadata = { night: String(++nights) };
    const list = async (route: string, query = '') =>
      (await service.get(`/v1/${route}?metadata.night=${metadata.night}&${query}`)).data;
    return {
      fields: { agent: 'free', metadata },
      list,
      bulk: async (route: string, body: object) =>
        (await service.post(`/v1/${route}`, { metadata, ...body })).data,
      async mend(failed_tool: string) {
        outside.tools = {};
        const { data } = await service.post('/v1/replays', { metadata, failed_tool, per_minute: 60_000 });
        expect(data).toHaveLength(1);
        return service.reach({ id: data[0].replay_id }, 'completed');
      },
    };
  }
  const breakLook = () => (outside.tools.look = () => ({ status: 500, body: 'bad deploy' }));
  const relay = ({ results }: { results: string[] }) => answer(results.at(-1) ?? '');

  describe('a replay by failed_tool', () => {
    test('goes on from the failed call within a sub-agent’s sub-agent, and repeats nothing before it', async () => {
      const { fields, list, mend } = newNight();
      breakLook();
      const inner = outside.task(use('pay'), use('look'), relay);
      const middle = outside.task(delegate(inner), relay);
      const run = await service.complete(outside.task(delegate(middle), relay), fields);
      expect(await list('failures')).toMatchObject([{ tool: 'look', count: 1, run_ids: [run.id] }]);
      outside.hits = [];

      const replay = await mend('look');
      expect(replay.output).toBe('look did {}');
      expect(sent()).toEqual(['look']);
      expect(inner.requests.map(({ turn }) => turn)).toEqual([0, 1, 2, 2]);
      expect(await list('runs', 'failed_tool=look')).toMatchObject([{ id: run.id }]);
    });

    test('goes on from the failed call within a pipeline’s sub-agent', async () => {
      const { fields, mend } = newNight();
      breakLook();
      const work = outside.task(use('pay'), use('look'), relay);
      await service.complete(work, { ...fields, agent: 'line' });
      outside.hits = [];

      const replay = await mend('look');
      expect(sent()).toEqual(['look', 'save']);
      expect(await childrenOf(service, replay)).toMatchObject([{ output: 'look did {}' }]);
    });

    const script = (call: string) =>
      use('python', {
        code: `from perdure import *\ntools.pay()\ntry: print(${call})\nexcept Exception: print('sorry')`,
      });

    testWithSandbox('goes on from the failed call within a script', async () => {
      const { fields, mend } = newNight();
      breakLook();
      expect((await service.complete(outside.task(script('tools.look()'), relay), fields)).output).toBe(
        'sorry',
      );
      outside.hits = [];

      expect((await mend('look')).output).toBe('look did {}');
      expect(sent()).toEqual(['look']);
    });

    testWithSandbox('goes on from the failed call within a script’s sub-agent', async () => {
      const { fields, mend } = newNight();
      breakLook();
      const inner = outside.task(use('pay', { n: 2 }), use('look'), relay);
      await service.complete(
        outside.task(script(`tools.delegate(task=${JSON.stringify(inner.input)})`), relay),
        fields,
      );
      outside.hits = [];

      expect((await mend('look')).output).toBe('look did {}');
      expect(sent()).toEqual(['look']);
    });

    test('takes up a run that an outage failed in its sub-agent, which counts as one failure', async () => {
      const { fields, list, mend } = newNight();
      outside.tools.flaky = () => ({ status: 503 });
      const inner = outside.task(use('pay'), { calls: [['flaky'], ['flaky']] }, relay);
      const run = await service.reach(
        await service.submit(outside.task(delegate(inner), relay), fields),
        'failed',
      );
      expect(await list('failures')).toMatchObject([
        { kind: 'run', code: 'tool_unavailable', tool: 'flaky', count: 1 },
      ]);
      expect(await list('runs', 'failed_tool=flaky')).toMatchObject([{ id: run.id }]);
      outside.hits = [];

      await mend('flaky');
      expect(sent()).toEqual(['flaky', 'flaky']);
    });

    test('mends a run whose model was told of an outage', async () => {
      const { fields, list, mend } = newNight();
      outside.tools.patient = () => ({ status: 503 });
      await service.complete(outside.task(use('patient'), relay), fields);
      expect(await list('failures')).toMatchObject([{ kind: 'call', code: 'tool_unavailable', count: 1 }]);
      expect((await mend('patient')).output).toBe('patient did {}');
    });

    test('asks before it makes a later outside call again', async () => {
      const { fields, bulk } = newNight();
      breakLook();
      const run = await service.complete(outside.task(use('look'), use('pay'), relay), fields);
      outside.tools = {};
      const [{ replay_id: id }] = await bulk('replays', { failed_tool: 'look' });
      expect(await service.pending({ id })).toMatchObject([{ already_made: { run_id: run.id } }]);
      await bulk('decisions', { decision: 'done' });
      await service.reach({ id }, 'completed');
      expect(sent().filter((tool) => tool === 'pay')).toHaveLength(1);
    });
  });

  describe('a bulk cancel', () => {
    test('ends the runs that wait for a time, and leaves one that waits for a person', async () => {
      const { fields, list, bulk } = newNight();
      const asleep = await service.submit(outside.task(use('sleep', { seconds: 86_400 })), fields);
      const asking = await service.submit(outside.task(use('pay')), { ...fields, agent: 'clerk' });
      await Promise.all([asleep, asking].map((run) => service.reach(run, 'waiting')));
      expect(await bulk('cancellations', { waiting_for: 'time' })).toMatchObject([
        { run_id: asleep.id, refusal: null },
      ]);
      await service.reach(asleep, 'cancelled');
      expect(await list('runs', 'waiting_for=approval')).toMatchObject([{ id: asking.id }]);
      expect((await service.get(`/v1/audit?run_id=${asleep.id}&type=run.cancelled`)).data).toHaveLength(1);
    });

    test('with no filter is refused, and says how to mean it', async () => {
      const { status, json } = await service.request('POST', '/v1/cancellations', {});
      expect([status, json.detail]).toEqual([422, expect.stringContaining('"all": true')]);
    });
  });

  describe('a bulk decision', () => {
    async function asking(fields: object, line = use('pay')) {
      const run = await service.submit(outside.task(line, answer('ok')), { ...fields, agent: 'clerk' });
      return { run, approval: (await service.pending(run))[0] };
    }
    const keyWith = async (tenant: string, roles: string[]) => ({
      authorization: `Bearer ${(await service.post('/v1/keys', { tenant, roles })).key}`,
    });

    test('has an outcome for each approval, and one refusal stops no other', async () => {
      const { fields } = newNight();
      const [closed, question, open] = await Promise.all([
        asking(fields),
        asking(fields, use('ask_human', { question: 'Which?' })),
        asking(fields),
      ]);
      await service.decide(closed.approval, { decision: 'deny' });
      const approval_ids = [
        closed.approval.id,
        'apr_none',
        question.approval.id,
        open.approval.id,
        open.approval.id,
      ];
      expect((await service.post('/v1/decisions', { approval_ids, decision: 'approve' })).data).toMatchObject(
        [
          { refusal: { code: 'approval_closed' } },
          { refusal: { code: 'not_found' }, run_id: null },
          { refusal: { code: 'invalid_request' }, status: 'pending' },
          { refusal: null, run_id: open.run.id },
        ],
      );
      await service.reach(open.run, 'completed');
      expect(sent()).toEqual(['pay']);
    });

    test('by filter reaches a sub-agent’s approval and passes over a question, and its dry run decides nothing', async () => {
      const { fields, bulk } = newNight();
      await asking(fields, use('ask_human', { question: 'Which?' }));
      const task = outside.task(delegate(outside.task(use('pay', { n: 5 }), relay)), relay);
      const run = await service.submit(task, { ...fields, agent: 'asker' });
      const [approval] = await service.pending(run);
      const listed = [{ approval_id: approval.id, tool: 'pay', arguments: { n: 5 }, refusal: null }];
      expect(await bulk('decisions', { decision: 'approve', dry_run: true })).toMatchObject(listed);
      expect(await bulk('decisions', { decision: 'deny', reason: 'Not tonight' })).toMatchObject(listed);
      expect((await service.reach(run, 'completed')).output).toContain('Not tonight');
    });

    test('shows another tenant nothing, and decides nothing for it', async () => {
      const { approval } = await asking(newNight().fields);
      const stranger = await keyWith('other', ['approve']);
      const decide = async (body: object) =>
        (await service.post('/v1/decisions', { decision: 'approve', ...body }, stranger)).data;
      expect(await decide({ approval_ids: [approval.id] })).toMatchObject([
        { tool: null, refusal: { code: 'not_found' } },
      ]);
      expect(await decide({ tool: 'pay' })).toEqual([]);
    });

    test('needs the role approve, as a bulk cancel needs submit', async () => {
      const reader = await keyWith('default', ['read']);
      const statusOf = async (route: string, body: object) =>
        (await service.request('POST', route, body, reader)).status;
      expect(await statusOf('/v1/decisions', { decision: 'approve', tool: 'pay' })).toBe(403);
      expect(await statusOf('/v1/cancellations', { all: true })).toBe(403);
    });
  });

  test('a webhook is told of a group of failures that passes the threshold', async () => {
    const task = outside.task({ error: { status: 401, message: 'Bad key' } });
    await Promise.all([1, 2, 3].map(() => service.submit(task, { agent: 'noisy' })));
    const { args } = await until('the webhook', () => outside.hits.find(({ tool }) => tool === 'hook'));
    expect(args).toMatchObject({
      type: 'failures.spiked',
      data: { run: { agent: 'noisy' }, within: '10m', group: { code: 'provider_auth', runs: 3 } },
    });
  });

  test('an agent of the config is listed with the version that its runs have', async () => {
    const run = await service.complete(outside.task(answer('ok')));
    expect((await service.get('/v1/agents/clerk')).version).toBe(run.agent_version);
  });

  test('the runs of an agent that was made through the API are found by their version’s number', async () => {
    const versions = [];
    for (const instructions of ['One', 'Two']) {
      await service.request('PUT', '/v1/agents/made', { base: 'clerk', instructions });
      versions.push(await service.complete(outside.task(answer('ok')), { agent: 'made' }));
    }
    expect((await service.get('/v1/runs?agent=made&agent_version=1')).data).toMatchObject([
      { id: versions[0].id },
    ]);
  });
});
