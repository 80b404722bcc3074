import { readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { NARROW, NO_CHROMIUM, inspect, useBrowser } from '../support/browser.js';
import { button, link, sees, signingIn, untilSteady } from '../support/console.js';
import { useOutside } from '../support/hooks.js';
import { describeUnless, testWithSandbox } from '../support/needs.js';
import { answer, delta, use } from '../support/outside.js';
import { PIXEL } from '../support/pixel.js';
import { leaf, playRoles } from '../support/planner.js';
import { API_KEY, useService } from '../support/service.js';
import { json } from '../support/trees.js';
import { latch, until } from '../support/until.js';

const write = (path: string, content: string) => use('write_file', { path, content });

describeUnless(NO_CHROMIUM, 'the console', () => {
  const outside = useOutside();
  const open = useBrowser();
  const service = useService(outside, ({ config }) => {
    config.models.large = { ...config.models.small, id: 'large-1' };
    config.tools.pay.timeout = '3s';
    config.agents.clerk.tools.push('read_file', 'write_file', 'edit_file', 'shell');
    config.agents.careful = {
      ...config.agents.clerk,
      description: 'Asks before it edits.',
      approval: { policy: 'strict' },
    };
    config.agents.lead = { ...config.agents.clerk, strategy: 'planner', options: { dispatch: false } };
    config.agents.line = {
      model: 'small',
      strategy: 'pipeline',
      tools: ['look'],
      delegates: ['free'],
      options: {
        steps: [
          { id: 'look', tool: 'look' },
          { id: 'hand-over', agent: 'free', task: '${input}' },
        ],
      },
    };
  });

  const signedIn = signingIn(service, open);

  test('the printed link signs in once, and a key signs in too', async () => {
    const [url] = await until('the banner', () => /http\S+#\/sign-in\/\S+/.exec(service.stdout));
    const first = await open(url);
    await sees(first, 'No run is waiting');
    expect(first.url()).toBe(`${service.url}/#/`);
    await inspect(first, 'home-empty');
    await link(first, 'Runs').click();
    await sees(first, 'No runs yet');
    await inspect(first, 'runs-empty');

    const second = await open(url);
    await sees(second, 'This link has been used');
    await inspect(second, 'sign-in');
    await second.goto(`${service.url}/#/approvals`);
    await second.getByLabel('API key').fill('wrong');
    await second.keyboard.press('Enter');
    await sees(second, 'That key is not known');
    await second.getByLabel('API key').fill(API_KEY);
    await second.keyboard.press('Enter');
    await sees(second, 'Nothing is waiting');
    expect(JSON.stringify(await second.context().storageState())).not.toContain(API_KEY);
    await button(second, 'Sign out').click();
    await second.getByLabel('API key').waitFor();
  });

  test('submit, approve with an edit, fail, replay and download', async () => {
    const report = '# Report\n\n| Paid |\n| --- |\n| 40 |\n\n![The chart](chart.png)\n';
    const task = outside.task(
      use('read_file', { path: 'bills.csv' }),
      use('pay', { n: 100, memo: 'Line one\r\nLine two' }),
      write('report.md', report),
      ({ body }) =>
        body.model === 'large-1' ? answer('All **paid**.') : { error: { status: 401, message: 'Bad key' } },
    );
    const page = await signedIn('/runs');
    await link(page, 'New task').click();
    await page.getByLabel('Agent').selectOption('clerk');
    await page.getByLabel('Task').fill(task.input);
    await page.locator('input[type=file]').setInputFiles([
      { name: 'bills.csv', mimeType: 'text/csv', buffer: Buffer.from('who,n\nacme,100\n') },
      { name: 'chart.png', mimeType: 'image/png', buffer: PIXEL },
    ]);
    await page.getByLabel('Show the images').uncheck();
    await page.getByText('Options').click();
    await inspect(page, 'new-task');
    await button(page, 'Start').click();

    await sees(page, 'Allow pay?');
    await inspect(page, 'run-waiting');
    await button(page, 'Edit').click();
    await page.getByLabel('n number').fill('"forty"');
    await button(page, 'Approve as edited').click();
    await page
      .getByRole('alert')
      .getByText(/number/)
      .waitFor();
    await page.getByLabel('n number').fill('40');
    await button(page, 'Approve as edited').click();

    await sees(page, 'It failed');
    expect([task.requests[1]!.results[0], outside.hits.map(({ args }) => args)]).toEqual([
      expect.stringContaining('acme,100'),
      [{ n: 40, memo: 'Line one\r\nLine two' }],
    ]);
    await link(page, /^6 tool write_file/).click();
    await sees(page, '+# Report');
    await inspect(page, 'run-step');
    await page.getByRole('region', { name: 'Steps' }).press('j');
    await button(page, 'Raw request').click();
    expect(JSON.parse(await page.getByRole('region', { name: 'Step 7' }).locator('pre').innerText())).toEqual(
      task.last.body,
    );
    await button(page, 'Replay from here').click();
    await page.getByLabel('Model', { exact: true }).last().fill('large');
    await page.getByLabel('Added input').fill('Be brief');
    await inspect(page, 'replay');
    await button(page, 'Start the replay').click();

    await page.locator('strong', { hasText: 'paid' }).waitFor();
    expect([outside.hits.length, task.last.userTexts.at(-1)]).toEqual([1, 'Be brief']);
    await inspect(page, 'run-completed');
    await link(page, 'Files').click();
    await page.getByRole('button', { name: /^report.md/ }).click();
    await page.getByRole('cell', { name: '40' }).waitFor();
    await until('the image', () =>
      page.getByAltText('The chart').evaluate((image: any) => image.naturalWidth === 1),
    );
    await inspect(page, 'files');
    const [download] = await Promise.all([page.waitForEvent('download'), button(page, 'Download').click()]);
    expect([download.suggestedFilename(), readFileSync(await download.path(), 'utf8')]).toEqual([
      'report.md',
      report,
    ]);
    await page.getByLabel('After step').fill('5');
    await page.getByRole('button', { name: /^report.md/ }).waitFor({ state: 'detached' });
  });

  test('the inbox is worked from the keyboard, and on a phone', async () => {
    outside.tools.pay = ({ args }) => (args.n === 9 ? { reset: true } : 'paid');
    const tasks = [
      outside.task(use('pay', { n: 1, to: 'a\u202eb' }), answer('done')),
      outside.task(use('edit_file', { path: 'a.txt', old_text: 'one', new_text: 'two' }), answer('done')),
      outside.task(use('ask_human', { question: 'Which account?' }), answer('done')),
      outside.task(use('pay', { n: 9 }), answer('done')),
    ];
    const runs = [];
    for (const [index, task] of tasks.entries())
      runs.push(
        await service.reach(
          await service.submit(task, { agent: index < 3 ? 'careful' : 'free', files: { 'a.txt': 'one\n' } }),
          'waiting',
        ),
      );

    const page = await signedIn('/approvals');
    await Promise.all([sees(page, 'a\\u{202e}b'), sees(page, '+two')]);
    await inspect(page, 'inbox');
    await untilSteady(page);
    // Pressed twice, the key approves only the first.
    await page.keyboard.press('a');
    await sees(page, 'Approved by');
    await page.keyboard.press('a');
    await page.keyboard.press('j');
    await page.keyboard.press('d');
    await page.keyboard.type('Leave a draft, and ask again');
    await page.keyboard.press('Control+Enter');
    await sees(page, 'Denied by');

    const phone = await signedIn('/approvals', { viewport: NARROW, hasTouch: true, isMobile: true });
    await phone.getByLabel('Your answer').fill('Savings');
    await button(phone, 'Answer').tap();
    await button(phone, 'It took effect').tap();
    await phone.getByLabel('Its result').fill('receipt 7');
    await button(phone, 'Mark as done').tap();
    await sees(page, 'Marked as done by');
    for (const run of runs)
      await until('its end', async () => (await service.get(`/v1/runs/${run.id}`)).output);
    expect(tasks.map(({ last }) => last.results[0])).toEqual([
      'paid',
      expect.stringContaining('Leave a draft, and ask again'),
      'Savings',
      expect.stringContaining('receipt 7'),
    ]);
  });

  test('on a phone, no button moves when a colleague settles a card above it', async () => {
    const runs = [];
    for (const n of [1, 2]) runs.push(await service.submit(outside.task(use('pay', { n }), answer('done'))));
    const [[first], [second]] = [await service.pending(runs[0]), await service.pending(runs[1])];
    const phone = await signedIn('/approvals', { viewport: NARROW, hasTouch: true, isMobile: true });
    await until('both tasks', async () => (await phone.getByRole('link', { name: /^clerk: / }).count()) >= 2);
    const placeOfEdit = () => button(phone, 'Edit').last().boundingBox();
    const before = await placeOfEdit();

    await service.decide(first, { decision: 'deny', reason: 'Not this month. '.repeat(40) });
    await sees(phone, 'Not this month.');
    expect(await placeOfEdit()).toEqual(before);
    await inspect(phone, 'inbox-settled');
    await service.decide(second, { decision: 'deny' });
    for (const run of runs) await service.reach(run, 'completed');
  });

  test('a card that has only just come, or moved, ignores a tap', async () => {
    const run = await service.submit(outside.task(use('pay', { n: 1 }), answer('done')));
    const page = await signedIn('/agents');
    const decisions: string[] = [];
    page.on('request', (request) => request.method() === 'POST' && decisions.push(request.url()));
    // The page itself taps, in the frame after the change, so that the machine's speed does not matter.
    const tapAfter = (change: string) =>
      page.evaluate(`(async () => {
        const frame = () => new Promise(requestAnimationFrame);
        const approve = () => document.querySelector('.approval.pending button.primary');
        ${change};
        do await frame(); while (!approve());
        await frame();
        approve().click();
      })()`);
    await tapAfter(`location.hash = '/runs/${run.id}'`);
    await untilSteady(page);
    await tapAfter(`document.querySelector('.facts').style.height = '200px'`);
    await untilSteady(page);
    expect(decisions).toEqual([]);
    await button(page, 'Approve').click();
    await service.reach(run, 'completed');
  });

  test('a standing grant is confirmed, shows on the run, and can be withdrawn', async () => {
    const { opened: released, open: release } = latch();
    const later = async () => (await released, use('pay', { n: 90_000 }));
    const run = await service.submit(outside.task(use('pay', { n: 1 }), later, answer('done')));
    const page = await signedIn(`/runs/${run.id}`);
    await button(page, 'Approve for the rest of the run').click();
    await sees(page, 'whatever their arguments');
    await untilSteady(page);
    await inspect(page, 'grant-confirmation');
    expect(await service.pending(run)).toHaveLength(1);
    await button(page, 'Allow without asking').click();

    await sees(page, 'pay is allowed for the rest of the run');
    await inspect(page, 'grant');
    await button(page, 'Withdraw').click();
    await button(page, 'Withdraw').waitFor({ state: 'detached' });
    release();
    await button(page, 'Deny').click();
    await button(page, 'Deny').click();
    await service.reach(run, 'completed');
    expect(outside.hits.map(({ args }) => args.n)).toEqual([1]);
  });

  test('a chat streams, is steered, topped up and cancelled, and rides out a restart', async () => {
    const looked = latch();
    outside.tools.look = () => looked.opened.then(() => 'seen');
    const task = outside.task(answer('Hello.'), use('look'), {
      chunks: [delta({ content: 'Half a thought' })],
      after: 'hang',
    });
    const page = await signedIn('/chat');
    await page.getByLabel('Agent').selectOption('clerk');
    await page.getByLabel('Message').fill(task.input);
    await button(page, 'Send').click();
    await sees(page, 'Hello.');
    await page.getByLabel('Message').fill('Look it up');
    await page.keyboard.press('Enter');
    await page.getByLabel('Steer the run').fill('Quickly');
    await page.keyboard.press('Enter');
    await page.locator('.bubble', { hasText: 'Quickly' }).waitFor();

    const [run] = (await service.get('/v1/runs?limit=1')).data;
    await until('the call', () => outside.hits.length > 0);
    await service.post(`/v1/runs/${run.id}/budget`, { max_turns: 1 });
    looked.open();
    await sees(page, 'Paused at its limit');
    await service.kill();
    await sees(page, 'The service cannot be reached');
    await service.start('--port', new URL(service.url).port);
    await button(page, 'Top up').click();
    await page.getByLabel('Turns').fill('5');
    await button(page, 'Set limits').click();
    await sees(page, 'Half a thought');
    expect(task.last.userTexts).toEqual(expect.arrayContaining([task.input, 'Look it up', 'Quickly']));
    await inspect(page, 'chat');
    await button(page, 'Cancel run').click();
    await button(page, 'Cancel it').click();
    await page.locator('.badge', { hasText: 'cancelled' }).waitFor();
  });

  testWithSandbox('a command’s output shows while it runs', async () => {
    const run = await service.submit(
      outside.task(use('shell', { command: 'echo $((6 * 7)) so far; sleep 600' })),
    );
    await sees(await signedIn(`/runs/${run.id}`), '42 so far');
    await service.post(`/v1/runs/${run.id}/cancel`);
  });

  test('what a model or a tool wrote stays text, and loads nothing', async () => {
    const markup = `<img src=x onerror="window.ran=1"><script>window.ran=1</script> [click](javascript:window.ran=1) ![leak](${outside.url}/tool/leak)`;
    outside.tools.look = () => markup;
    const svg = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="top.ran=1"/>';
    const run = await service.complete(
      outside.task(use('look', { [markup]: markup }), write('a.svg', svg), answer(markup)),
      { files: { 'b.html': markup } },
    );
    const page = await signedIn(`/runs/${run.id}`);
    for (const view of ['', '/steps/2', '/steps/5']) {
      await page.goto(`${service.url}/#/runs/${run.id}${view}`);
      await page
        .getByRole('region', { name: view ? `Step ${view.at(-1)}` : 'Overview' })
        .getByText('<script>window.ran=1</script>')
        .first()
        .waitFor();
      expect(await page.locator('main img, main script, a[href^=javascript]').count()).toBe(0);
    }
    await link(page, /^Files$/).click();
    expect(await page.getByAltText('a.svg').getAttribute('src')).toMatch(/^data:/);
    expect([await page.evaluate('window.ran'), outside.hits.map(({ tool }) => tool)]).toEqual([
      undefined,
      ['look'],
    ]);
    const policy = (await fetch(service.url)).headers.get('content-security-policy');
    expect(policy).toMatch(/^default-src 'none'; script-src 'self';(?!.*unsafe).*frame-ancestors 'none'/);
  });

  test('a run of 2,000 steps keeps only the rows in view', async () => {
    // Calls of a tool that does not exist are steps too, and the quickest to make.
    const calls = Array.from({ length: 99 }, (_, n): [string, object] => ['absent', { n }]);
    const task = outside.task(({ turn }) =>
      turn < 20 ? { calls: [...calls.slice(1), ['look', { n: turn }]] } : answer('end'),
    );
    const run = await service.complete(task, { budget: { max_usd: 100 } });
    const page = await signedIn(`/runs/${run.id}`);
    await link(page, /^1 model/).waitFor();
    await page.getByRole('region', { name: 'Steps' }).press('End');
    await link(page, /^2001 model/).waitFor();
    expect(await page.locator('.step').count()).toBeLessThan(50);
  });

  testWithSandbox(
    'a planner’s steps have their roles’ names, and its plan shows a changed check',
    async () => {
      const task = playRoles(outside)({
        plan: () => json(leaf('sum', { check: 'no-such-program' })),
        alternative: () => json({ check: 'test -d .', reason: 'It is <b>not</b> installed' }),
      });
      const run = await service.complete(task, { agent: 'lead' });
      const page = await signedIn(`/runs/${run.id}`);
      await link(page, /Actor t0: sum/).waitFor();
      await inspect(page, 'planner-steps');
      await page.goto(`${service.url}/#/runs/${run.id}/tree`);
      await page.getByText(/was changed from `no-such-program`.*<b>not<\/b>/).click();
      await Promise.all([sees(page, 'command not found'), sees(page, 'Judge t0: sum')]);
      await inspect(page, 'planner-tree');
    },
  );

  test('plans, sub-agents, usage, agents, skills and schedules have their pages', async () => {
    const run = await service.complete(outside.task(answer('handled')), { agent: 'line' });
    const page = await signedIn(`/runs/${run.id}/tree`);
    await Promise.all([sees(page, 'hand-over'), link(page, 'free').waitFor()]);
    await inspect(page, 'tree');
    const pages = {
      Runs: run.task,
      Usage: 'Spend a day',
      Agents: 'Asks before it edits.',
      Skills: 'data-analysis',
    };
    for (const [name, text] of Object.entries(pages)) {
      await page.getByRole('navigation', { name: 'Sections' }).getByRole('link', { name }).click();
      await sees(page, text);
      await inspect(page, name.toLowerCase());
    }
    await link(page, 'data-analysis').click();
    await page.locator('.prose').waitFor();
    await inspect(page, 'skill');

    await link(page, 'Schedules').click();
    await button(page, 'New schedule').click();
    await page.getByRole('dialog').getByLabel('Task').fill('Close the books');
    // The task outlasts a stray Escape.
    await page.keyboard.press('Escape');
    await button(page, 'New schedule').click();
    await page.getByLabel('Name').fill('new-year');
    await page.getByLabel('When').fill('0 0 29 2 *');
    await button(page, 'Schedule it').click();
    await button(page, 'Pause').click();
    await button(page, 'Resume').waitFor();
    await inspect(page, 'schedules');
    expect(await service.get('/v1/schedules/new-year')).toMatchObject({
      paused: true,
      run: { input: 'Close the books' },
    });

    await page.goto(`${service.url}/#/runs/run_none`);
    await page.getByRole('alert').getByText('run_none').waitFor();
  });

  test('a key that may only read is offered no action, and is signed out when it is revoked', async () => {
    const { id, key } = await service.post('/v1/keys', { roles: ['read'] });
    const run = await service.reach(await service.submit(outside.task(use('pay'))), 'waiting');
    const page = await signedIn(`/runs/${run.id}`, {}, key);
    await sees(page, 'lacks the role');
    expect(await page.locator('main').getByRole('button').count()).toBe(0);
    await service.request('DELETE', `/v1/keys/${id}`);
    await page.getByLabel('API key').waitFor();
  });
});
