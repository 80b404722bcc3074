import { afterAll, afterEach, beforeAll, describe, expect, test } from '@jest/globals';
import pg from 'pg';
import { createDatabase, describeEachDatabase, describeWithPostgres } from '../support/databases.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { type Reply, answer, configFor, use } from '../support/outside.js';
import { Service, useService } from '../support/service.js';
import { BOT_TOKEN, type Message, SIGNING_SECRET, Slack } from '../support/slack.js';
import { startTemporal } from '../support/temporal.js';
import { latch, until } from '../support/until.js';

const outside = useOutside();
const slack = new Slack();
beforeAll(() => slack.start());
afterAll(() => slack.stop());
afterEach(() => {
  slack.intercept = undefined;
  expect(slack.complaints.splice(0)).toEqual([]);
});

describeEachDatabase((database) => {
  const defer = useCleanup(afterAll);
  const service = useService(outside, async ({ config, env }) => {
    Object.assign(env, { BOT_TOKEN, SIGNING_SECRET, DATABASE_URL: await createDatabase(database, defer) });
    config.tools.refund = {
      ...config.tools.pay,
      bind: { customer: '${context.customer}' },
      show: ['customer'],
      preview: 'Refunds ${arguments.n} to ${context.customer}.',
    };
    config.agents.refunder = { model: 'small', tools: ['refund'] };
    const { clerk } = config.agents;
    Object.assign(config.agents, {
      boss: { ...clerk, delegates: ['clerk'] },
      strict: { ...clerk, approval: { ask: [{ tool: 'pay', approvers: ['finance'] }] } },
      separate: { ...clerk, approval: { separate_approver: true } },
      hasty: { ...clerk, approval: { timeout: '3s' } },
      batcher: { ...clerk, approval: { batch: true } },
      uninvited: clerk,
    });
    config.secrets = { bot: { env: 'BOT_TOKEN' }, signing: { env: 'SIGNING_SECRET' } };
    config.public_url = 'https://perdure.example.invalid';
    const names = ['finance', 'support', 'reader', 'leaver', 'rotated', 'nobody'];
    const users = Object.fromEntries(names.map((name) => [`U0${name.toUpperCase()}`, name]));
    const agents = Object.keys(config.agents).filter((name) => name !== 'uninvited');
    config.slack = {
      bot_token: 'bot',
      signing_secret: 'signing',
      api_url: `${slack.url}/api`,
      channels: {
        billing: { id: 'C0BILLING', agents, users },
        acme: { id: 'C0ACME', tenant: 'acme', users: { U0ACME: 'finance' } },
        closed: { id: 'C0CLOSED', agents: ['uninvited'], users },
      },
    };
    slack.channels = new Set(['C0BILLING', 'C0ACME']);
  });

  const makeKey = (name: string, roles = ['approve'], tenant?: string) =>
    service.post('/v1/keys', { name, roles, tenant });
  const as = ({ key }: { key: string }) => ({ authorization: `Bearer ${key}` });
  let finance: any;
  beforeAll(async () => {
    finance = await makeKey('finance');
    await makeKey('support');
    await makeKey('reader', ['read']);
  });

  async function ask(
    agent = 'clerk',
    reply: Reply = use('pay', { n: 250 }),
    headers?: Record<string, string>,
  ) {
    const task = outside.task(reply, answer('ok'));
    const run = await service.post(
      '/v1/runs',
      { agent, input: task.input, context: { customer: 'cus_42' } },
      headers,
    );
    const approval = await until(
      'an approval',
      async () => (await service.get(`/v1/approvals?run_id=${run.id}`, headers)).data[0],
    );
    return { task, run, approval };
  }
  async function asked(...args: Parameters<typeof ask>) {
    const opened = await ask(...args);
    return { ...opened, message: await slack.messageAbout(opened.approval) };
  }
  const press = (message: Message, label: string, user = 'U0FINANCE', more = {}) =>
    slack.press(service.url, message, label, { user, ...more });
  const ended = (message: Message) =>
    until('the buttons to go', () => message.buttons.length === 0 && message.text);
  const statusOf = async ({ id }: any) => (await service.get(`/v1/approvals/${id}`)).status;
  const deliveriesOf = async (run: any): Promise<any[]> =>
    (await service.get(`/v1/deliveries?run_id=${run.id}`)).data;

  describe('a click', () => {
    test('on Approve sends the call, and the approval, the audit trail and the message say who and how', async () => {
      const { run, approval, message } = await asked();
      expect(message.channel).toBe('C0BILLING');
      expect(message.text).toContain('"n": 250');
      expect(message.labels).toEqual(['Approve', 'Deny']);
      expect(message.buttons[0].confirm.text.text).toContain('pay {"n":250}');
      expect(outside.hits).toEqual([]);

      const click = await press(message, 'Approve');
      expect(click.status).toBe(200);
      await service.reach(run, 'completed');
      expect(outside.hits.map(({ args }) => args)).toEqual([{ n: 250 }]);
      const who = { actor: 'finance (Slack U0FINANCE)', via: 'slack' };
      expect(await service.get(`/v1/approvals/${approval.id}`)).toMatchObject({ key: 'finance', ...who });
      expect((await service.get(`/v1/audit?run_id=${run.id}&source=person`)).data).toMatchObject([
        {
          key: 'finance',
          key_id: finance.id,
          data: { verdict: 'approve', approval_id: approval.id, ...who },
        },
      ]);
      expect(await ended(message)).toContain('Approved by finance in Slack.');
      expect(message.text).toContain('"n": 250');
      expect(click.replies).toEqual([]);
    });

    test('on Deny gives the model the reason that was typed', async () => {
      const { task, run, message } = await asked();
      await press(message, 'Deny', 'U0SUPPORT', { typed: '50% + tax is too much & late' });
      await service.reach(run, 'completed');
      expect(task.last.results[0]).toContain('Reason: 50% + tax is too much & late');
      expect(outside.hits).toEqual([]);
      expect(await ended(message)).toMatch(/Denied by support in Slack\.\nReason\n50% \+ tax/);
    });

    test('answers a question, but not with nothing', async () => {
      const { task, run, message } = await asked('clerk', use('ask_human', { question: 'Which account?' }));
      expect(message.text).toContain('Which account?');
      const empty = await press(message, 'Send the answer', 'U0FINANCE', { typed: ' ' });
      expect(await empty.told()).toBe('Nothing was decided. Write an answer first.');
      await press(message, 'Send the answer', 'U0FINANCE', { typed: 'The second.' });
      await service.reach(run, 'completed');
      expect(task.last.results).toEqual(['The second.']);
      expect(await ended(message)).toContain('Answered by finance in Slack.\nAnswer\nThe second.');
    });

    test('settles an unknown outcome, and sends the call again only if it says so', async () => {
      outside.tools.pay = () => (outside.hits.length === 1 ? { reset: true } : 'paid');
      const { run, message } = await asked('free');
      expect(message.labels).toEqual(['It took effect', 'Send it again', 'Give it up']);
      expect(outside.hits).toHaveLength(1);
      await press(message, 'Send it again');
      await service.reach(run, 'completed');
      expect(outside.hits).toHaveLength(2);
    });

    test('can take the result of a call that a replay would repeat', async () => {
      const first = await asked();
      await press(first.message, 'Approve');
      await service.reach(first.run, 'completed');
      const replay = await service.replay(first.run, { from_step: 1 });
      const message = await slack.messageAbout((await service.pending(replay))[0]);
      expect(message.labels).toEqual(['Use its result', 'Make it again', 'Deny']);
      await press(message, 'Use its result');
      await service.reach(replay, 'completed');
      expect(outside.hits).toHaveLength(1);
    });

    test('that loses a race is told who won, and the call is sent at most once', async () => {
      const { run, approval, message } = await asked();
      const seen = message.copy();
      const clicks = await Promise.all([press(seen, 'Approve'), press(seen, 'Deny', 'U0SUPPORT')]);
      await service.reach(run, 'completed');
      const isApproved = (await service.get(`/v1/approvals/${approval.id}`)).decision === 'approve';
      const [winner, loser] = isApproved ? clicks : clicks.toReversed();
      expect(await loser!.told()).toBe(
        `This had already ended, so your click changed nothing. ${isApproved ? 'Approved by finance' : 'Denied by support'} in Slack.`,
      );
      expect(winner!.replies).toEqual([]);
      expect(outside.hits).toHaveLength(isApproved ? 1 : 0);
    });
  });

  describe('nothing is decided', () => {
    test.each([
      ['another secret', { secret: 'another-secret' }],
      ['a time over five minutes ago', { ageS: 330 }],
      ['a time over five minutes ahead', { ageS: -330 }],
    ])('by a request signed with %s', async (_what, signing) => {
      const { approval, message } = await asked();
      expect((await press(message, 'Approve', 'U0FINANCE', signing)).status).toBe(401);
      expect(await statusOf(approval)).toBe('pending');
    });

    test('by an interaction of another kind, which is acknowledged', async () => {
      const { approval, message } = await asked();
      const edit = (payload: any) =>
        (payload.actions = [{ type: 'plain_text_input', action_id: 'text', value: 'approve' }]);
      expect((await press(message, 'Approve', 'U0FINANCE', { edit })).status).toBe(200);
      expect(await statusOf(approval)).toBe('pending');
    });

    test.each([
      ['is not mapped', 'clerk', 'U0STRANGER', /U0STRANGER, under slack\.channels\.billing\.users/],
      ['is mapped only in another channel', 'clerk', 'U0ACME', /not an approver here/],
      ['stands for no key', 'clerk', 'U0NOBODY', /has no key named "nobody"/],
      ['stands for a key that only reads', 'clerk', 'U0READER', /"reader" lacks the role "approve"/],
      [
        'is not among the rule’s approvers',
        'strict',
        'U0SUPPORT',
        /Only these keys may decide this call: finance/,
      ],
    ])('by a user who %s, and they are told why', async (_who, agent, user, why) => {
      const { approval, message } = await asked(agent);
      expect(await (await press(message, 'Approve', user)).told()).toMatch(why);
      expect(await statusOf(approval)).toBe('pending');
      expect(message.labels).toEqual(['Approve', 'Deny']);
    });

    test('by a user whose key was revoked after the message was posted', async () => {
      const key = await makeKey('leaver');
      const { approval, message } = await asked();
      await service.request('DELETE', `/v1/keys/${key.id}`);
      expect(await (await press(message, 'Approve', 'U0LEAVER')).told()).toMatch(/revoked/);
      expect(await statusOf(approval)).toBe('pending');
    });

    test('by the submitter under separate_approver, even with a newer key of the same name', async () => {
      const old = await makeKey('rotated', ['read', 'submit', 'approve']);
      const { run, message } = await asked('separate', undefined, as(old));
      await makeKey('rotated');
      expect(await (await press(message, 'Approve', 'U0ROTATED')).told()).toMatch(/another key/);
      await press(message, 'Approve');
      await service.reach(run, 'completed');
    });
  });

  test('a tenant’s approvals go to its own channel, and are decided by its own key of that name', async () => {
    const key = await makeKey('finance', ['admin'], 'acme');
    const { run, approval, message } = await asked('clerk', undefined, as(key));
    expect(message.channel).toBe('C0ACME');
    expect(await (await press(message, 'Approve')).told()).toMatch(/not an approver here/);
    await press(message, 'Deny', 'U0ACME');
    await ended(message);
    expect((await service.get(`/v1/audit?run_id=${run.id}&source=person`)).data).toMatchObject([
      { tenant: 'acme', key_id: key.id },
    ]);
    expect(slack.about(approval)).toHaveLength(1);
  });

  describe('the message', () => {
    test('shows the task, what the model said, why it is asked, the bound values and the preview', async () => {
      const said = 'They were charged twice.';
      const { task, approval, message } = await asked('refunder', {
        text: said,
        calls: [['refund', { n: 5 }]],
      });
      const shown = [
        'asked by refunder',
        task.input,
        said,
        approval.why,
        '"customer": "cus_42"',
        'Refunds 5 to cus_42.',
      ];
      for (const words of shown) expect(message.text).toContain(words);
    });

    test('stays within Slack’s limits with the longest call, words and reason that it shows', async () => {
      const long = (mark: string, count: number) => `${mark}"\n`.repeat(count);
      const calls: Reply['calls'] = [['pay', { note: '"'.repeat(1400) }]];
      const { approval, message } = await asked('clerk', { text: long('said', 1000), calls });
      expect(message.labels).toEqual(['Approve', 'Deny']);
      await service.decide(approval, { decision: 'deny', reason: long('why', 1500) });
      expect(await ended(message)).toContain('\\"'.repeat(1400));
    });

    test('is updated by a decision over the API, and shows the arguments as they were edited', async () => {
      const { run, approval, message } = await asked();
      await service.decide(approval, { decision: 'approve', arguments: { n: 25 }, actor: 'finance' });
      await service.reach(run, 'completed');
      expect(await ended(message)).toContain('Approved as edited by admin in the console or over the API.');
      expect(message.text).toContain('"n": 25\n');
      expect(message.text).not.toContain('"n": 250');
    });

    test('is updated when the approval expires', async () => {
      const { message } = await asked('hasty');
      expect(await ended(message)).toContain('It expired with no decision.');
    });

    test('of a sub-agent is posted once, and is updated when the root is cancelled', async () => {
      const helper = outside.task(use('pay', { n: 1 }));
      const { run, approval, message } = await asked('boss', use('delegate', { task: helper.input }));
      const seen = message.copy();
      await service.post(`/v1/runs/${run.id}/cancel`);
      expect(await ended(message)).toContain('Its run no longer needs a decision.');
      expect(slack.about(approval)).toHaveLength(1);
      expect(await (await press(seen, 'Approve')).told()).toMatch(/changed nothing\. Its run no longer/);
      expect(outside.hits).toEqual([]);
    });

    test('is updated if the approval ends while it is being posted', async () => {
      const [arrived, release] = [latch(), latch<undefined>()];
      slack.intercept = () => (arrived.open(), release.opened);
      const { approval } = await ask();
      await arrived.opened;
      await service.decide(approval, { decision: 'deny' });
      release.open(undefined);
      expect(await ended(await slack.messageAbout(approval))).toContain('Denied by admin');
    });

    test('shows what a model wrote as text, with hidden characters spelt out', async () => {
      const note = '<!channel> @here *now* <https://evil.example|the invoice> &amp; ``` \u202e';
      const { message } = await asked('clerk', { text: note, calls: [['pay', { note }]] });
      expect(message.text).toContain(`"note": "${note.replace('\u202e', '\\u{202e}')}"`);
      expect(message.text).not.toContain('\u202e');
      expect(message.elements.filter(({ type }) => type !== 'text')).toMatchObject([
        {
          type: 'link',
          url: expect.stringMatching(/^https:\/\/perdure\.example\.invalid\/#\/approvals\/apr_/),
        },
      ]);
      expect(JSON.stringify([message.fields.text, message.buttons])).not.toMatch(/channel|here|evil/);
      expect(message.fields).toMatchObject({ parse: 'none', unfurl_links: false, unfurl_media: false });
    });

    test('lists each call of a batch', async () => {
      const calls: Reply['calls'] = [
        ['pay', { n: 1 }],
        ['save', { n: 2 }],
      ];
      const { run, message } = await asked('batcher', { calls });
      expect(message.text).toMatch(/Call 1: pay\n\{\n {2}"n": 1\n\}\nCall 2: save\n\{\n {2}"n": 2/);
      await press(message, 'Approve');
      await service.reach(run, 'completed');
      expect(outside.hits).toHaveLength(2);
    });

    test('that cannot show all of the arguments can deny, and cannot approve', async () => {
      const { run, approval, message } = await asked(
        'clerk',
        use('pay', { note: 'x'.repeat(3000), n: 90_000 }),
      );
      expect(message.labels).toEqual(['Deny']);
      expect(message.text).toContain('too long to be shown here in full');
      expect(message.text).not.toContain('xxx');
      const edit = (payload: any) => (payload.actions[0].action_id = 'approve');
      expect(await (await press(message, 'Deny', 'U0FINANCE', { edit })).told()).toMatch(/in the console/);
      expect(await statusOf(approval)).toBe('pending');
      await press(message, 'Deny');
      await service.reach(run, 'completed');
      expect(outside.hits).toEqual([]);
    });

    test('is posted without the call, and without Approve, if Slack refuses it for its size', async () => {
      const refusal = { status: 200, body: { ok: false, error: 'msg_blocks_too_long' } };
      slack.intercept = (_method, fields) => (JSON.stringify(fields).includes('4321') ? refusal : undefined);
      const { message } = await asked('clerk', use('pay', { note: 'order 4321' }));
      expect(message.labels).toEqual(['Deny']);
    });
  });

  describe('a delivery to Slack', () => {
    const attempted = (run: any, type: string) =>
      until(
        'an attempt',
        async () => (await deliveriesOf(run)).find((each) => each.type === type)?.attempts[0],
      );

    test('outlasts an outage and a crash, for the post and for the update', async () => {
      slack.intercept = () => ({ status: 503 });
      const { run, approval } = await ask();
      expect(await attempted(run, 'approval.requested')).toMatchObject({ status: 503, error: 'HTTP 503' });
      await service.kill();
      slack.intercept = (method) => (method === 'chat.update' ? { status: 503 } : undefined);
      await service.start();
      const message = await slack.messageAbout(approval);
      await press(message, 'Approve');
      await service.reach(run, 'completed');
      await attempted(run, 'approval.decided');
      await service.kill();
      slack.intercept = undefined;
      await service.start();
      expect(await ended(message)).toContain('Approved by finance in Slack.');
      expect(slack.about(approval)).toHaveLength(1);
    }, 240_000);

    test('is not made again before the time that Retry-After gives', async () => {
      const limited = {
        status: 429,
        headers: { 'retry-after': '3' },
        body: { ok: false, error: 'ratelimited' },
      };
      const posts = () => slack.calls.filter(({ fields }) => JSON.stringify(fields).includes('rate-limited'));
      slack.calls = [];
      slack.intercept = () => (posts().length === 1 ? limited : undefined);
      await asked('clerk', use('pay', { note: 'rate-limited' }));
      const [first, second] = posts();
      expect(second!.at - first!.at).toBeGreaterThanOrEqual(3000);
    });

    test('that Slack refuses with HTTP 200 is logged with its cure, and is made once that is done', async () => {
      const { run, approval } = await ask('uninvited');
      const cause = 'not_in_channel: invite the app to the channel';
      expect(await attempted(run, 'approval.requested')).toMatchObject({ status: 200, error: cause });
      expect(await service.logged('Slack refused a message')).toMatchObject({ channel: 'closed', cause });
      expect((await service.get('/v1/deliveries?webhook=slack:closed')).data).toMatchObject([
        { run_id: run.id, status: 'pending' },
      ]);
      slack.channels.add('C0CLOSED');
      expect((await slack.messageAbout(approval)).channel).toBe('C0CLOSED');
    });

    test('whose reply is lost leaves two messages, and a click on the first updates both', async () => {
      slack.intercept = (method) =>
        method === 'chat.postMessage' ? ((slack.intercept = undefined), 'lost') : undefined;
      const { run, approval, message } = await asked();
      const second = await until('the second message', () => slack.about(approval)[1]);
      await press(message, 'Approve');
      await service.reach(run, 'completed');
      expect(await ended(message)).toContain('Approved');
      expect(await ended(second)).toContain('Approved');
    });

    test('is given up if somebody has deleted the message that it would update', async () => {
      const { run, approval, message } = await asked();
      slack.messages[slack.messages.indexOf(message)] = Object.assign(message.copy(), { channel: 'C0GONE' });
      await service.decide(approval, { decision: 'deny' });
      const failed = await until('it to fail', async () =>
        (await deliveriesOf(run)).find(({ status }) => status === 'failed'),
      );
      expect(failed).toMatchObject({ type: 'approval.decided', attempts: [{ error: 'message_not_found' }] });
    });
  });
});

describeWithPostgres('with an API process and a worker, each of which has only its own secret', () => {
  const defer = useCleanup(afterAll);
  const [api, worker] = [new Service(defer), new Service(defer)];

  beforeAll(async () => {
    const temporal = await startTemporal(defer);
    const shared = {
      DATABASE_URL: await createDatabase('PostgreSQL', defer),
      TEMPORAL_ADDRESS: temporal.address,
    };
    Object.assign(api.env, shared, { SIGNING_SECRET, PERDURE_BLOB_DIR: `${api.dir}/blobs` });
    Object.assign(worker.env, shared, { BOT_TOKEN, PERDURE_BLOB_DIR: `${api.dir}/blobs` });
    api.config = worker.config = {
      ...configFor(outside),
      public_url: 'https://perdure.example.invalid',
      secrets: { bot: { env: 'BOT_TOKEN' }, signing: { env: 'SIGNING_SECRET' } },
      slack: {
        bot_token: 'bot',
        signing_secret: 'signing',
        api_url: `${slack.url}/api`,
        channels: { billing: { id: 'C0BILLING', users: { U0ADMIN: 'admin' } } },
      },
    };
    slack.channels.add('C0BILLING');
    defer(() => Promise.all([api.kill(), worker.kill()]));
    await api.start('--role', 'api');
    await worker.start('--role', 'worker');
  });

  async function asked() {
    const run = await api.submit(outside.task(use('pay', { n: 1 }), answer('ok')));
    const message = await slack.messageAbout((await api.pending(run))[0]);
    await until(
      'the post to be logged',
      async () => (await api.get(`/v1/deliveries?run_id=${run.id}&status=delivered`)).data[0],
    );
    return { run, message };
  }

  test('a click is acknowledged while the database is held up, and is then carried out', async () => {
    const { run, message } = await asked();
    const client = new pg.Client(api.env.DATABASE_URL);
    await client.connect();
    try {
      await client.query('begin');
      await client.query('select 1 from runs where id = $1 for update', [run.id]);
      expect((await slack.press(api.url, message, 'Approve', { user: 'U0ADMIN' })).status).toBe(200);
    } finally {
      await client.end();
    }
    await api.reach(run, 'completed');
    expect(outside.hits).toHaveLength(1);
  });

  test('a click while no worker is up is stored, stands against a later one, and both people are told', async () => {
    const { run, message } = await asked();
    await worker.kill('SIGTERM');
    const first = await slack.press(api.url, message, 'Approve', { user: 'U0ADMIN' });
    expect(await first.told()).toBe('Your decision is stored, and waits for a worker.');
    const second = await slack.press(api.url, message, 'Deny', { user: 'U0ADMIN' });
    expect(await second.told()).toMatch(/changed nothing\. Approved by admin in Slack\./);
    await worker.start('--role', 'worker');
    await api.reach(run, 'completed');
    await until('the update', () => message.text.includes('Approved by admin in Slack.'));
    expect(outside.hits).toHaveLength(1);
  });
});
