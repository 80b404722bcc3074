import { expect, test } from '@jest/globals';
import { NARROW, NO_CHROMIUM, inspect, useBrowser } from '../support/browser.js';
import { button, link, sees, signingIn } from '../support/console.js';
import { useOutside } from '../support/hooks.js';
import { describeUnless } from '../support/needs.js';
import { answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { until } from '../support/until.js';

describeUnless(NO_CHROMIUM, 'whoever is on call', () => {
  const outside = useOutside();
  const service = useService(outside, ({ config }) => {
    config.quotas = { default: { usd_per_day: 50 } };
    config.allowances = { payments: { tools: { pay: '${arguments.n}' }, per_day: 1000 } };
    config.agents.fragile = config.agents.refunder = config.agents.free;
    config.tools.mine = { ...config.tools.look, headers: { 'x-customer': '${context.customer}' } };
    config.agents.scribe = { model: 'small', tools: ['write_file'] };
    config.agents.helper = { model: 'small', tools: ['mine'] };
  });
  const signedIn = signingIn(service, useBrowser());
  const statusOf = async (run: { id: string }) => (await service.get(`/v1/runs/${run.id}`)).status;
  const waiting = async (fields: object, n = 1) =>
    service.reach(await service.submit(outside.task(use('pay', { n }), answer('done')), fields), 'waiting');

  test('sees what waits, what fails and what is spent, and replays a group of failures', async () => {
    let isDown = true;
    const broken = () => (isDown ? { error: { status: 401, message: 'Bad key' } } : answer('Recovered.'));
    const failed = [];
    for (let made = 0; made < 2; made++)
      failed.push(
        await service.reach(await service.submit(outside.task(broken), { agent: 'fragile' }), 'failed'),
      );
    await service.complete(outside.task(use('pay', { n: 850 }), answer('done')), { agent: 'free' });
    const asking = await waiting({});

    const page = await signedIn('/');
    await Promise.all([sees(page, '1 run waiting for a decision'), sees(page, '850 of 1,000')]);
    await Promise.all([
      sees(page, 'for under a minute'),
      sees(page, 'of $50.00'),
      sees(page, '2 runs failed'),
    ]);
    await inspect(page, 'home');

    await link(page, /2 runs failed/).click();
    await until('the two runs', async () => (await page.locator('.run-row').count()) === 2);
    await inspect(page, 'runs-filtered');
    await button(page, 'Replay…').click();
    await button(page, 'Replay 2 runs').waitFor();
    await inspect(page, 'bulk-replay');
    const unseen = await service.reach(
      await service.submit(outside.task(broken), { agent: 'fragile' }),
      'failed',
    );
    isDown = false;
    await button(page, 'Replay 2 runs').click();
    await sees(page, '2 runs queued for a replay');
    for (const { id } of failed)
      await service.reach({ id: (await service.get(`/v1/runs/${id}`)).replayed_by[0] }, 'completed');
    expect((await service.get(`/v1/runs/${unseen.id}`)).replayed_by).toEqual([]);
    await service.post(`/v1/runs/${asking.id}/cancel`);
  });

  test('pauses a tool, and resumes it', async () => {
    const page = await signedIn('/');
    await button(page, 'Pause').click();
    await page.getByLabel(/^Tool/).selectOption('pay');
    await page.getByLabel('Reason').fill('The bank is down');
    await inspect(page, 'pause');
    await button(page, 'Pause now').click();
    await sees(page, 'Calls of pay are paused');
    const run = await waiting({ agent: 'free' });
    await sees(page, '1 run waiting for the end of a pause');
    await inspect(page, 'home-paused');
    expect(outside.hits).toEqual([]);
    await button(page, 'Resume').click();
    await button(page, 'Resume now').click();
    await service.reach(run, 'completed');
  });

  test('finds runs by words and by labels, and the address keeps the filters', async () => {
    const metadata = { deal: '50%41 & a/b#c' };
    await service.complete(outside.taskFor('Refund the kettle', answer('done')), { metadata });
    await service.complete(outside.taskFor('Refund the toaster', answer('done')));
    const page = await signedIn('/runs');
    const tasks = (wanted: string[]) =>
      until(`${wanted}`, async () => `${await page.locator('.task > span').allInnerTexts()}` === `${wanted}`);
    await page.getByRole('searchbox').fill('refunds');
    await page.keyboard.press('Enter');
    await tasks(['Refund the toaster', 'Refund the kettle']);
    await button(page, 'More filters').click();
    await page.getByLabel('Labels').fill('deal');
    await button(page, 'Apply').click();
    await sees(page, 'Write each label as name=value');
    await page.getByLabel('Labels').fill(`deal = ${metadata.deal}\n`);
    await page.getByLabel('Submitted after').fill('2020-01-31T09:00');
    await inspect(page, 'filters');
    await button(page, 'Apply').click();
    await tasks(['Refund the kettle']);
    await page.reload();
    await tasks(['Refund the kettle']);
    await page.getByRole('button', { name: /^Remove the filter Label deal/ }).click();
    await tasks(['Refund the toaster', 'Refund the kettle']);
  });

  test('cancels the runs that the preview showed, and none that came after it', async () => {
    const metadata = { batch: 'a' };
    const [shown, other] = [await waiting({ metadata }), await waiting({})];
    const page = await signedIn('/runs/where/metadata.batch=a');
    await button(page, 'Cancel…').click();
    await page.getByRole('dialog').getByText(shown.task).waitFor();
    const later = await waiting({ metadata });
    await button(page, 'Cancel 1 run').click();
    await sees(page, '1 run cancelled');
    await service.reach(shown, 'cancelled');
    expect(await statusOf(later)).toBe('waiting');
    expect(await statusOf(other)).toBe('waiting');
    await service.post('/v1/cancellations', { all: true });
  });

  test('decides the calls of the runs that match, once their arguments have been shown', async () => {
    const metadata = { batch: 'b' };
    const [shown, tooLarge] = [await waiting({ metadata }, 11), await waiting({ metadata }, 5000)];
    const other = await waiting({}, 12);
    const page = await signedIn('/runs/where/metadata.batch=b');
    await button(page, 'Decide…').click();
    await sees(page, 'past an allowance: 1 call');
    await inspect(page, 'bulk-decide');
    await button(page, 'Approve 1 call…').click();
    await page.getByRole('dialog').getByText('11', { exact: true }).waitFor();
    const later = await waiting({ metadata }, 13);
    await button(page, 'Approve 1').click();
    await service.reach(shown, 'completed');
    expect(outside.hits.map(({ args }) => args.n)).toEqual([11]);
    for (const run of [tooLarge, other, later]) expect(await statusOf(run)).toBe('waiting');
    await service.post('/v1/cancellations', { all: true });
  });

  test('gives feedback on a run', async () => {
    const run = await service.complete(outside.task(answer('done')));
    const page = await signedIn(`/runs/${run.id}`);
    await page.getByLabel('Comment').fill('Too <b>curt</b>');
    await button(page, 'Bad').click();
    await page.locator('p', { hasText: 'Too <b>curt</b>' }).waitFor();
    await inspect(page, 'feedback');
    expect((await service.get(`/v1/runs/${run.id}`)).score).toBe(0);
  });

  test('reads an upper bound as one in the list, and is led past a run’s first 100 files', async () => {
    const cutOff = await service.complete(outside.task({ text: 'No usage came', omitUsage: true }));
    const calls = Array.from({ length: 101 }, (_, n): [string, object] => [
      'write_file',
      { path: `${n}`, content: '' },
    ]);
    const task = outside.task({ calls: calls.slice(0, 60) }, { calls: calls.slice(60) }, answer('done'));
    const run = await service.complete(task, { agent: 'scribe' });
    const page = await signedIn('/runs');
    expect(await page.locator('.run-row', { hasText: cutOff.task }).innerText()).toContain('at most $');
    await link(page, new RegExp(run.task)).click();
    await link(page, /These are the first 100/).click();
    await until('every file', async () => (await page.locator('.files li').count()) === 101);
  });

  test('edits a schedule, which keeps the context that it is not shown', async () => {
    const task = outside.task(use('mine'), answer('done'));
    const run = { agent: 'helper', input: `${task.input}\r\nTwo`, context: { customer: 'c-9' } };
    await service.request('PUT', '/v1/schedules/leap', { cron: '0 0 29 2 *', run, max_total_usd: 3 });
    const page = await signedIn('/schedules');
    await button(page, 'Edit').click();
    await page.getByLabel('When').fill('61 * * * *');
    await button(page, 'Save').click();
    await page.getByRole('alert').getByText(/cron/).waitFor();
    await page.getByLabel('When').fill('* * * * * *');
    await page.getByLabel('Each run’s cap').fill('0.5');
    await page.getByLabel('Cap on all its runs').fill('');
    await inspect(page, 'schedule-edit');
    await button(page, 'Save').click();
    expect((await until('its first run', () => outside.hits[0])).headers['x-customer']).toBe('c-9');
    const saved = await service.get('/v1/schedules/leap');
    await service.request('DELETE', '/v1/schedules/leap');
    expect(saved.run).toEqual({ agent: 'helper', input: run.input, budget: { max_usd: 0.5 } });
    expect(saved.max_total_usd).toBeUndefined();
    await service.post('/v1/cancellations', { all: true });
  });

  test('backtests a filter, and reads a changed run beside its original', async () => {
    const refund = (n: number, capped: number) =>
      outside.taskFor(
        `Give back ${n} dollars`,
        { text: 'Let me look.', calls: [['look', { n: 7 }]] },
        ({ body }) => use('pay', { n: JSON.stringify(body).includes('Be stingy') ? capped : n }),
        answer('Refunded.'),
      );
    for (const task of [refund(10, 10), refund(90, 25)]) await service.complete(task, { agent: 'refunder' });
    const paid = () => outside.hits.filter(({ tool }) => tool === 'pay').length;
    const before = paid();

    const page = await signedIn('/runs/where/agent=refunder');
    await button(page, 'Backtest…').click();
    await page.getByLabel('Spend at most').fill('1');
    await button(page, 'Estimate the cost').click();
    await button(page, 'Backtest 2 runs').waitFor();
    await page.getByLabel('Added instructions').fill('Be stingy');
    await button(page, 'Estimate the cost').click();
    await sees(page, /About \$.* for 2 runs/);
    await inspect(page, 'backtest-start');
    await button(page, 'Backtest 2 runs').click();

    await sees(page, '2 of 2 runs done');
    await sees(page, '~ pay is called with another n');
    await inspect(page, 'backtest');
    await link(page, /Give back 90/).click();
    const first = page.locator('tbody', { hasText: 'First difference' });
    await first.waitFor();
    expect(await first.locator('mark').allInnerTexts()).toEqual(['90', '25']);
    expect(await page.locator('tbody.differs').count()).toBe(1);
    await inspect(page, 'backtest-run');
    expect(paid()).toBe(before);

    await link(page, 'Backtests').click();
    await sees(page, '1 of 2 runs changed or failed');
    await inspect(page, 'backtests');
    await link(page, /1 of 2 runs/).click();
    await button(page, 'Delete').click();
    await button(page, 'Delete it').click();
    await sees(page, 'No backtests yet');
  });

  test('is not offered a backtest of other runs than were estimated, and keeps its instructions', async () => {
    await service.complete(outside.taskFor('Polish the lamp', answer('done')));
    const page = await signedIn('/runs');
    // The words hold without Enter.
    await page.getByRole('searchbox').fill('lamp');
    await button(page, 'Backtest…').click();
    await page.getByLabel('Added instructions').fill('Be brief');
    await page.getByLabel('Spend at most').fill('1');
    await button(page, 'Estimate the cost').click();
    await button(page, 'Backtest 1 run').waitFor();
    await page.goBack();
    await page.getByRole('dialog').waitFor({ state: 'detached' });
    await button(page, 'Backtest…').click();
    await sees(page, 'No filter is set');
    expect(await page.getByLabel('Added instructions').inputValue()).toBe('Be brief');
  });

  test('does not read a backtest that ran out of money as a pass, nor one that was deleted as current', async () => {
    const run = await service.complete(outside.task(use('look'), answer('done')));
    const { id } = await service.post('/v1/backtests', {
      run_ids: [run.id],
      instructions: 'Be brief',
      budget: { max_usd: 0.001 },
    });
    const { runs } = await service.get(`/v1/backtests/${id}?wait=60`);
    const page = await signedIn(`/runs/${runs[0].rehearsal_id}`);
    await button(page, 'Replay').waitFor();
    expect(await page.locator('.page-head').innerText()).not.toMatch(/Export|Chat/);
    await link(page, 'Backtests').click();
    await link(page, /incomplete.*and 1 not run/).click();
    await Promise.all([sees(page, '0 of 1 run done, and 1 not run'), sees(page, 'Why they were not run')]);
    await inspect(page, 'backtest-unpaid');
    await link(page, /could not pay/).click();
    await link(page, 'Rehearsal').waitFor();
    expect(await page.locator('.differs').count()).toBe(0);
    await link(page, 'The report').click();
    await button(page, 'Delete').waitFor();
    await service.request('DELETE', `/v1/backtests/${id}`);
    await page.getByLabel('Summary').waitFor({ state: 'detached' });
    expect(await page.getByRole('alert').innerText()).toMatch(/no backtest/);
  });

  test('makes a key on a phone, sees it once, and revokes it', async () => {
    const page = await signedIn('/', { viewport: NARROW });
    await link(page, 'More').click();
    await inspect(page, 'more');
    await page.locator('main').getByRole('link', { name: 'Keys' }).click();
    await button(page, 'New key').click();
    await page.getByLabel('Name').fill('night shift');
    await page.getByLabel('approve: decide').check();
    await button(page, 'Make the key').click();
    await sees(page, 'use 1 to 64 letters');
    await page.getByLabel('Name').fill('night-shift');
    await inspect(page, 'key-new');
    await button(page, 'Make the key').click();
    const key = await page.getByLabel('Copy it now').inputValue();
    const identity = () =>
      service.request('GET', '/v1/session', undefined, { authorization: `Bearer ${key}` });
    expect((await identity()).json).toMatchObject({ key: 'night-shift', roles: ['read', 'approve'] });
    await button(page, 'Done').click();
    await button(page, 'Revoke night-shift').waitFor();
    expect(await page.content()).not.toContain(key);
    await inspect(page, 'keys');

    const theirs = await signedIn('/', {}, key);
    await sees(theirs, 'Live runs');
    expect(await theirs.getByRole('link', { name: 'Keys' }).count()).toBe(0);
    expect(await button(theirs, 'Pause').count()).toBe(0);

    await button(page, 'Revoke night-shift').click();
    await button(page, 'Revoke it').click();
    await page.locator('.badge', { hasText: 'revoked' }).waitFor();
    expect((await identity()).status).toBe(401);
  });
});
