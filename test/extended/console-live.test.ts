import { expect, test } from '@jest/globals';
import { stringify } from 'yaml';
import { NO_CHROMIUM, inspect, useBrowser } from '../support/browser.js';
import { button, link, sees, signingIn } from '../support/console.js';
import { useOutside } from '../support/hooks.js';
import { describeUnless } from '../support/needs.js';
import { answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { latch, never, until } from '../support/until.js';

describeUnless(NO_CHROMIUM, 'a page of the console that stays open', () => {
  const outside = useOutside();
  const service = useService(outside, ({ config }) => {
    config.agents.boss = { model: 'small', delegates: ['free'], approval: { policy: 'auto' } };
  });
  const signIn = signingIn(service, useBrowser());
  /** The stream starts anew each minute, and all is then read again. These pages must not need that. */
  async function signedIn(route: string) {
    const page = await signIn(route);
    page.setDefaultTimeout(40_000);
    return page;
  }

  test('shows how the sub-agents ended, once their parent has', async () => {
    const { opened, open } = latch();
    const part = outside.task(() => opened.then(() => answer('Did it.')));
    const whole = outside.task(use('delegate', { agent: 'free', task: part.input }), answer('done'));
    const run = await service.submit(whole, { agent: 'boss' });
    const page = await signedIn(`/runs/${run.id}/tree`);
    await page.locator('.tree .badge', { hasText: 'running' }).waitFor();
    open();
    await page.locator('.tree .badge', { hasText: 'completed' }).waitFor();
  });

  test('shows another client’s steering, feedback and replay', async () => {
    const run = await service.submit(outside.task(use('pay', { n: 1 }), { error: { status: 401 } }));
    const [approval] = await service.pending(run);
    const page = await signedIn(`/runs/${run.id}`);
    await Promise.all([page.locator('.said').first().waitFor(), sees(page, 'began to wait')]);
    await service.post(`/v1/runs/${run.id}/messages`, { input: 'From a colleague' });
    await sees(page, 'From a colleague');
    await service.decide(approval, { decision: 'deny' });
    await sees(page, 'It failed');
    await service.post(`/v1/runs/${run.id}/feedback`, { score: 0, comment: 'It gave up', actor: 'support' });
    await sees(page, 'It gave up');
    await service.replay(run);
    await link(page, 'See its replay').waitFor();
  });

  test('shows a schedule that is made elsewhere, what it has set aside, and why it is skipped', async () => {
    const page = await signedIn('/schedules');
    await sees(page, 'Nothing is scheduled');
    const run = { agent: 'clerk', input: outside.task(never).input, budget: { max_usd: 2 } };
    await service.request('PUT', '/v1/schedules/often', { cron: '* * * * * *', run, max_total_usd: 10 });
    await sees(page, 'Skipped when it last came due');
    await sees(page, '$2.00 set aside for its live runs');
    expect(await page.locator('.badge').innerText()).toBe('skipped');
    expect(await page.locator('.facts').innerText()).toContain('$0.00 of $10.00 spent');
    await inspect(page, 'schedule-skipped');
    await service.request('DELETE', '/v1/schedules/often');
    await sees(page, 'Nothing is scheduled');
    await service.post('/v1/cancellations', { all: true });
  });

  test('lets an approval grow older, and says who decided it', async () => {
    const run = await service.submit(outside.task(use('pay', { n: 1 }), answer('done')));
    const [approval] = await service.pending(run);
    const page = await signedIn('/approvals');
    await page.clock.install();
    await page.reload();
    await sees(page, 'Asked just now');
    await page.clock.fastForward('20:00');
    await sees(page, /Asked 2\d minutes ago/);
    await service.decide(approval, { decision: 'deny', actor: 'cfo', reason: 'Too much' });
    await sees(page, 'Denied by admin, as cfo: Too much');
    await service.reach(run, 'completed');
  });

  test('shows an agent that is added to the config', async () => {
    const page = await signedIn('/agents');
    await sees(page, 'clerk');
    service.config.agents.newcomer = { model: 'small' };
    service.write('perdure.yaml', stringify(service.config, { aliasDuplicateObjects: false }));
    await sees(page, 'newcomer');
  });

  test('keeps a half-filled form while the page under it changes', async () => {
    const page = await signedIn('/runs');
    await button(page, 'More filters').click();
    await page.getByLabel('Error code').fill('half_typed');
    const run = await service.complete(outside.task(answer('done')));
    await until('the new run', async () => (await page.locator('.list').innerText()).includes(run.task));
    expect(await page.getByLabel('Error code').inputValue()).toBe('half_typed');
  });
});
