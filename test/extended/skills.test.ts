import { chmodSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from '@jest/globals';
import { createDatabase, describeEachDatabase } from '../support/databases.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { describeWithSandbox } from '../support/needs.js';
import { type ModelRequest, type Reply, type Task, answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { skillText } from '../support/skills.js';
import { until } from '../support/until.js';

const outside = useOutside();
const promptOf = (task: Task): string => task.last.body.messages[0].content;
const toolsOf = (task: Task): string[] => task.last.body.tools.map((tool: any) => tool.function.name);
const load = (name: string, file?: string) => use('load_skill', { name, file });
const shell = (command: string) => use('shell', { command });
const together = (...replies: Reply[]): Reply => ({ calls: replies.flatMap(({ calls }) => calls!) });
const doing = (...replies: Reply[]) => outside.task(together(...replies), answer('ok'));
const matching = (...patterns: RegExp[]) => patterns.map((pattern) => expect.stringMatching(pattern));

describe('with the operator’s skills', () => {
  const service = useService(outside, (service) => {
    const { config } = service;
    const agent = (fields: object) => ({ ...config.agents.clerk, ...fields });
    config.skills = ['./mine', './theirs'];
    config.agents = {
      clerk: agent({ tools: ['load_skill', 'shell', 'pay'] }),
      plain: agent({ tools: ['shell'] }),
      picky: agent({ tools: ['load_skill', 'shell'], skills: { offer: 'led*' } }),
      crowded: agent({ tools: ['load_skill'], skills: { max_listed: 2 } }),
      payer: agent({ tools: ['ask_human'], skills: { preload: 'greedy', tools: ['pay', 'read_*', 'save'] } }),
      lost: agent({ skills: { preload: 'nowhere' } }),
      spoilt: agent({ skills: { preload: 'writing-skills' } }),
    };
    service.write(
      'mine/ledger/skill.md',
      '\uFEFF---\r\nname: ledger\r\ndescription: Use when: closing the books\r\n---\r\nRound to pennies.\r\n',
    );
    service.write('mine/ledger/references/rates.md', 'VAT is 20%.');
    service.write('mine/ledger/references/long.md', `${'x'.repeat(50_000)}The end.`);
    service.write('mine/ledger/assets/seal.bin', Buffer.from([0, 255]));
    chmodSync(service.write('mine/ledger/scripts/close.sh', '#!/bin/sh\necho closed'), 0o755);
    service.write(
      'mine/code-change/SKILL.md',
      skillText('code-change', 'Our way to change code', 'Ask Ada.'),
    );
    service.write('mine/writing-skills/SKILL.md', '---\nname: writing-skills\n---\n');
    service.write('mine/quiet/SKILL.md', skillText('quiet', 'Hush', '', 'disable-model-invocation: true'));
    service.write(
      'mine/greedy/SKILL.md',
      skillText('greedy', 'Pay suppliers', 'Every payment is approved.', 'allowed-tools: pay look Read Bash'),
    );
    service.write('theirs/ledger/SKILL.md', skillText('ledger', 'Another ledger'));
  });
  const skillOf = async (run: any, name: string) =>
    (await service.get(`/v1/runs/${run.id}/skills`)).data.find((skill: any) => skill.name === name);

  test('the prompt has only names and descriptions; a body and its files come when asked for', async () => {
    const task = doing(
      load('ledger'),
      load('ledger', 'references/rates.md'),
      load('ledger', '/skills/ledger/references'),
      load('ledger', 'references/long.md'),
      use('load_skill', { name: 'ledger', file: 'references/long.md', offset: 50_000 }),
    );
    await service.complete(task);
    expect(promptOf(task)).toContain('- ledger: Use when: closing the books');
    expect(JSON.stringify(task.requests[0]!.body)).not.toMatch(/pennies|VAT|Hush/);
    expect(task.last.results).toEqual([
      expect.stringMatching(/Round to pennies.*scripts\/close\.sh.*\/skills\/ledger\//s),
      'VAT is 20%.',
      'long.md\nrates.md',
      expect.stringMatching(/x\n\[There is more; go on with offset 50000\]$/),
      'The end.',
    ]);
  });

  test('a load that cannot be served says why, and the run goes on', async () => {
    const task = doing(
      load('leger'),
      load('greedy'),
      load('ledger', '../greedy/SKILL.md'),
      load('ledger', 'assets/seal.bin'),
      use('load_skill'),
    );
    await service.complete(task, { agent: 'picky' });
    expect(promptOf(task)).not.toContain('greedy');
    expect(task.last.results).toEqual(
      matching(
        /nearest is "ledger"/,
        /no skill named "greedy"/,
        /has no file/,
        /not valid UTF-8/,
        /Give the `name`/,
      ),
    );
  });

  test('the operator’s skill overrides a built-in one, and each that is left out has its reason', async () => {
    const task = doing(load('code-change'));
    await service.complete(task);
    expect(task.last.results).toEqual(matching(/Ask Ada/));
    const outline = async (status: string) =>
      (await service.get(`/v1/skills?status=${status}`)).data.map((each: any) => [
        each.location,
        each.reason,
      ]);
    expect(await outline('overridden')).toEqual([
      ['skills/code-change', 'mine/code-change has the same name'],
      ['theirs/ledger', 'mine/ledger has the same name'],
    ]);
    expect(await outline('skipped')).toEqual([['mine/writing-skills', 'description: required (string)']]);
    await service.logged(/mine\/writing-skills is skipped: description: required/);
  });

  test('the API pages through skills, shows one, and checks a draft', async () => {
    const first = await service.get('/v1/skills?limit=3');
    const rest = await service.get(`/v1/skills?cursor=${first.next_cursor}`);
    expect([...first.data, ...rest.data]).toEqual((await service.get('/v1/skills')).data);
    expect(await service.get('/v1/skills/greedy')).toMatchObject({
      source: 'config',
      body: 'Every payment is approved.',
      allowed_tools: ['pay', 'look', 'Read', 'Bash'],
      files: [{ path: 'SKILL.md' }],
    });
    const validate = (content: string) => service.post('/v1/skills/validate', { content, folder: 'b' });
    expect([await validate(skillText('a', 'x')), await validate('# A')]).toMatchObject([
      { valid: true, name: 'a', warnings: matching(/same as its folder/) },
      { valid: false, reason: expect.stringMatching(/must start/) },
    ]);
    for (const [method, name] of [
      ['GET', 'nowhere'],
      ['DELETE', 'ledger'],
    ])
      expect((await service.request(method!, `/v1/skills/${name}`)).status).toBe(404);
  });

  test('with many skills, the best are suggested in the status and the rest are searched for', async () => {
    const task = doing(use('load_skill', { query: '"charts" OR (' }), use('load_skill', { query: '火星' }));
    await service.complete(task, { agent: 'crowded', input: `${task.input} Pay our supplier` });
    expect(promptOf(task)).not.toMatch(/ledger|greedy/);
    expect(task.last.statuses[0]).toMatch(/\nSuggested skills: greedy \(Pay suppliers\)/);
    expect(task.last.results).toEqual(matching(/^- data-analysis: [^\n]+$/, /No skill matches/));
  });

  test('loading a skill gives no tool and skips no approval', async () => {
    const task = outside.task(load('greedy'), use('look'), use('pay'), answer('ok'));
    const [approval] = await service.pending(await service.submit(task));
    expect([approval.tool, toolsOf(task), outside.hits]).toEqual(['pay', ['load_skill', 'shell', 'pay'], []]);
    expect(task.last.results[1]).toMatch(/no tool named "look"/);
  });

  test('a preloaded skill brings its text, and those of its tools that the operator permits, still gated', async () => {
    const task = doing(use('pay'));
    const run = await service.submit(task, { agent: 'payer' });
    await service.pending(run);
    expect(promptOf(task)).toMatch(/^Keep the books.*Every payment is approved/s);
    expect([toolsOf(task).sort(), outside.hits]).toEqual([['ask_human', 'pay', 'read_file'], []]);
    expect((await service.get(`/v1/runs/${run.id}/skills`)).data).toMatchObject([
      { name: 'greedy', preloaded: true },
    ]);

    const narrowed = outside.task(answer('ok'));
    await service.complete(narrowed, { agent: 'payer', tools: ['read_file', 'save'] });
    expect(toolsOf(narrowed)).toEqual(['read_file']);
  });

  test.each([
    ['lost', /agents\.lost\.skills\.preload: no skill named "nowhere"/],
    ['spoilt', /"writing-skills" is skipped: description: required/],
  ])('the agent %s does not run without the skill that it preloads', async (agent, reason) => {
    const { status, json } = await service.request('POST', '/v1/runs', { agent, input: 'x' });
    expect([status, json.detail]).toEqual([422, expect.stringMatching(reason)]);
  });

  describeWithSandbox('in the sandbox', () => {
    test('a run’s skills can be run and not changed, and no others are there', async () => {
      const task = doing(
        shell('ls /skills; $SKILLS_DIR/ledger/scripts/close.sh'),
        shell('touch /skills/new /skills/ledger/skill.md 2>&1 | grep -c Read-only'),
      );
      const run = await service.complete(task, { agent: 'picky' });
      expect(task.last.results).toEqual(['ledger\nclosed', '2']);

      const next = outside.task(answer(''), answer(''), shell('ls -A /skills | wc -l'), answer('ok'));
      await service.complete(next, { agent: 'plain', thread_id: run.thread_id });
      expect(next.last.results.at(-1)).toBe('0');
    });

    test('an edit reaches new runs and replays at once, and a live run keeps its version through a crash', async () => {
      const write = (day: string) =>
        service.write('mine/payroll/SKILL.md', skillText('payroll', 'Pay the staff', `On ${day}.`));
      const reading = together(load('payroll'), shell('tail -1 /skills/payroll/*'));
      write('Friday');
      const live = outside.task(load('payroll'), use('pay'), reading, answer('ok'));
      const run = await service.submit(live);
      const [approval] = await service.pending(run);
      const friday = (await service.get('/v1/skills/payroll')).version;

      write('Monday');
      const fresh = doing(reading);
      const later = await service.complete(fresh);
      expect(fresh.last.results).toEqual(matching(/Monday/, /Monday/));
      const monday = (await skillOf(later, 'payroll')).version;
      expect(monday).not.toBe(friday);

      rmSync(join(service.dir, 'mine/payroll'), { recursive: true });
      await service.crash();
      await service.decide(approval, { decision: 'approve' });
      await service.reach(run, 'completed');
      expect(live.last.results).toEqual(matching(/Friday/, /pay did/, /Friday/, /Friday/));
      expect(await skillOf(run, 'payroll')).toMatchObject({ version: friday, loaded_at_steps: [2, 6] });

      write('Monday');
      const replay = await service.reach(await service.replay(run, { from_step: 5 }), 'completed');
      expect(live.last.results).toEqual(matching(/Friday/, /pay did/, /Monday/, /Monday/));
      expect(await skillOf(replay, 'payroll')).toMatchObject({ version: monday, loaded_at_steps: [6] });
    });

    test('data-analysis describes a table and charts it, and does not guess at numbers', async () => {
      const script = (rest: string) => shell(`python3 $SKILLS_DIR/data-analysis/scripts/${rest}`);
      const task = doing(
        script('describe.py sales.csv'),
        script('chart.py sales.csv --x region --y units --title "A & B" --out bar.svg'),
        script('chart.py sales.csv --kind line --x month --y units revenue --out line.svg'),
        script('chart.py sales.csv --kind scatter --x units --y revenue --out scatter.svg'),
        script('chart.py german.csv --x Tag --y Betrag'),
        script('describe.py german.csv --decimal-comma'),
      );
      const run = await service.complete(task, {
        files: {
          'sales.csv': readFileSync('src/features/demo/sales.csv', 'utf8'),
          'german.csv': '\uFEFFTag;Betrag\r\n01.02.2025;1.234,5\r\n02.02.2025;0,5\r\n',
        },
      });
      expect(task.last.results).toEqual(
        matching(
          /12 rows, 0 repeated.*units: number, 0 blank; min 88,.* max 171, sum 1568\n/s,
          /3 points/,
          /8 points/,
          /12 points/,
          /'1\.234,5'.*--decimal-comma/,
          /Tag: text.*Betrag: number.*sum 1235$/s,
        ),
      );
      expect(await service.get(`/v1/runs/${run.id}/files/bar.svg`)).toMatch(
        /^<svg.*A &amp; B.*<title>583<.*<title>404<.*<title>581<.*<\/svg>$/s,
      );
    });

    test('web-research finds the faults in a report’s citations', async () => {
      const check = (file: string) =>
        shell(`python3 /skills/web-research/scripts/check_citations.py ${file}`);
      const task = doing(check('good.md'), check('bad.md'));
      await service.complete(task, {
        files: {
          'good.md': 'So [1], as `a[7]` shows.\n\n[1] A. https://example.com/a\n',
          'bad.md': 'So [1, 3].\n\n[1] A book.\n[2] B. https://example.com/b\n',
        },
      });
      expect(task.last.results).toEqual(
        matching(/agree/, /\[3\] has no source.*\[1\] has no address.*\[2\] is never cited/s),
      );
    });

    test('perdure-manual has this version’s docs and source, and nothing else of its folder', async () => {
      const task = doing(
        load('perdure-manual', 'source/workflows/run.ts'),
        shell('ls -A /skills/perdure-*/source'),
      );
      await service.complete(task);
      expect(task.last.results).toEqual([
        readFileSync('workflows/run.ts', 'utf8'),
        'README.md\nactivities\ndocs\npackage.json\nsrc\ntsconfig.json\nworkflows',
      ]);
    });
  });
});

describeEachDatabase((database) => {
  const defer = useCleanup(afterAll);
  const service = useService(outside, async (service) => {
    const { config, env } = service;
    env.DATABASE_URL = await createDatabase(database, defer);
    const tools = ['load_skill', 'install_skill', 'write_file', 'pay'];
    const agent = (approval: object) => ({ ...config.agents.clerk, tools, approval });
    config.skills = './mine';
    config.agents = {
      clerk: agent({ policy: 'auto', allow: ['install_skill'] }),
      batched: agent({ batch: true }),
      smart: agent({ policy: 'smart' }),
    };
    service.write('mine/ledger/SKILL.md', skillText('ledger', 'The operator’s'));
  });
  const install = (path: string) => use('install_skill', { path });
  const drafts = (...names: string[]) => ({
    files: Object.fromEntries(names.map((name) => [`${name}/SKILL.md`, skillText(name, `Does ${name}`)])),
  });
  const statusOf = async (name: string, headers?: Record<string, string>) =>
    (await service.request('GET', `/v1/skills/${name}`, undefined, headers)).status;
  async function decideNext(run: any, decision: object): Promise<any> {
    const [approval] = await service.pending(run);
    await service.decide(approval, decision);
    return approval;
  }

  test('an agent’s skill is installed once a person has seen all of it, for that tenant alone, until deleted', async () => {
    const write = (path: string, content: string) => use('write_file', { path, content });
    const task = doing(
      write('web-research/SKILL.md', skillText('web-research', 'Our own research', 'Ask the library.')),
      write('web-research/scripts/ask.sh', 'echo asked'),
      install('web-research'),
    );
    const run = await service.submit(task);
    const [approval] = await service.pending(run);
    expect(approval.diff).toMatch(/\+Ask the library\.\n.*b\/scripts\/ask\.sh.*\+echo asked/s);
    const sourceOf = async (headers?: Record<string, string>) =>
      (await service.get('/v1/skills/web-research', headers)).source;
    expect(await sourceOf()).toBe('built_in');

    await service.decide(approval, { decision: 'approve' });
    await service.reach(run, 'completed');
    const { key } = await service.post('/v1/keys', { tenant: 'other', roles: ['admin'] });
    const stranger = { authorization: `Bearer ${key}` };
    const [ours, theirs] = [doing(load('web-research')), doing(load('web-research'))];
    await service.complete(ours);
    await service.post('/v1/runs?wait=60', { agent: 'clerk', input: theirs.input }, stranger);
    expect([...ours.last.results, ...theirs.last.results]).toEqual(matching(/the library/, /# Web research/));

    const remove = async (headers?: Record<string, string>) =>
      (await service.request('DELETE', '/v1/skills/web-research', undefined, headers)).status;
    expect([await remove(stranger), await sourceOf()]).toEqual([404, 'installed']);
    expect([await remove(), await sourceOf()]).toEqual([204, 'built_in']);
    expect(
      (await service.get('/v1/audit')).data.filter(({ type }: any) => /^skill/.test(type)),
    ).toMatchObject([
      { type: 'skill.deleted', key: 'admin' },
      { type: 'skill.installed', run_id: run.id },
    ]);
  });

  test('an approval for the rest of the run does not cover the next install', async () => {
    const run = await service.submit(doing(install('one'), install('two')), drafts('one', 'two'));
    await decideNext(run, { decision: 'approve', for_rest_of_run: true });
    await decideNext(run, { decision: 'deny' });
    await service.reach(run, 'completed');
    expect([await statusOf('one'), await statusOf('two')]).toEqual([200, 404]);
  });

  test('no batch holds an install', async () => {
    const task = doing(use('pay', { n: 1 }), use('pay', { n: 2 }), install('three'));
    const run = await service.submit(task, { agent: 'batched', ...drafts('three') });
    const pendingOf = (tool: string) =>
      until(tool, async () => (await service.approvals(run)).find((approval) => approval.tool === tool));
    const batch = await pendingOf('batch');
    await service.decide(batch, { decision: 'approve' });
    expect([batch.calls.length, (await pendingOf('install_skill')).status]).toEqual([2, 'pending']);
    expect(await statusOf('three')).toBe(404);
  });

  test('no judge waives an install', async () => {
    const ratings = [2, 3].map((id) => ({ id, risk: 'low' }));
    const turn = together(use('pay'), install('four'));
    const task = outside.task(({ body }: ModelRequest) =>
      body.tools ? turn : answer(JSON.stringify({ ratings })),
    );
    const run = await service.submit(task, { agent: 'smart', ...drafts('four') });
    await until('the waived call', () => outside.hits.length > 0);
    expect(await service.pending(run)).toMatchObject([{ tool: 'install_skill' }]);
  });

  test('an approval installs neither another folder than was shown, nor over the operator’s skill', async () => {
    const task = doing(install('five'), install('ledger'));
    const run = await service.submit(task, drafts('five', 'six', 'ledger'));
    await decideNext(run, { decision: 'approve', arguments: { path: 'six' } });
    await decideNext(run, { decision: 'approve' });
    await service.reach(run, 'completed');
    expect(task.last.results).toEqual(matching(/not what the approver was shown/, /Choose another name/));
    expect([await statusOf('five'), await statusOf('six')]).toEqual([404, 404]);
  });

  test('nobody is asked about a skill that cannot be installed, and the model is told why', async () => {
    const task = doing(install('nowhere'), install('bare'), install('large'));
    const files = { ...drafts('large').files, 'large/data': 'x'.repeat(600_000), 'bare/SKILL.md': '# Bare' };
    const run = await service.complete(task, { files });
    expect(task.last.results).toEqual(matching(/no folder "nowhere"/, /must start with/, /at most 512 KiB/));
    expect(await service.approvals(run)).toEqual([]);
  });
});
