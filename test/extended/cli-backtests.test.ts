import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { stringify } from 'yaml';
import { NO_TERMINAL, Terminal, piped } from '../support/command.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { describeUnless } from '../support/needs.js';
import { type ModelRequest, answer, use } from '../support/outside.js';
import { scratchDir } from '../support/scratch.js';
import { useService } from '../support/service.js';
import { until } from '../support/until.js';

const APP = `import { createApp, defineAgent, defineTool, z } from 'perdure';
const stamp = defineTool({ description: 'Stamp it', parameters: z.object({ ink: z.string().default('red') }), run: () => 'ok' });
export default createApp({ agents: { stamper: defineAgent({ model: 'small', tools: ['stamp'] }) }, tools: { stamp } });
`;

const outside = useOutside();
const defer = useCleanup();
const service = useService(outside, ({ config, dir }) => {
  service.write('app.ts', APP);
  service.write('skills/tone/SKILL.md', '---\nname: tone\ndescription: How to write\n---\nBe brief.\n');
  config.skills = [join(dir, 'skills')];
  config.apps = { local: { path: 'app.ts' } };
  config.tools.pay.parameters.properties.account = { type: 'string' };
  config.tools.pay.bind = { account: '${context.account}' };
  config.tools.consult = { type: 'agent', agent: 'helper' };
  config.allowances = { payments: { tools: { pay: '${arguments.n}' }, per_run: 500 } };
  config.agents.helper = { model: 'small', description: 'Looks things up', tools: ['look'] };
  config.agents.rich = {
    model: 'small',
    instructions: 'Keep the books.',
    tools: ['look', 'pay', 'consult', 'stamp', 'write_file'],
    delegates: ['helper', 'stamper'],
    approval: { allow: ['stamp', { tool: 'pay', when: { n: { maximum: 100 } } }], deny: ['write_file'] },
    skills: { preload: ['tone'] },
    memory: true,
    output_schema: { type: 'object', properties: { paid: { type: 'number' } } },
  };
});

const perdure = (...args: string[]) => piped(service, args);
const backtest = (...args: string[]) => perdure('backtest', '--max-usd', '1', ...args);
const idIn = (text: string) => /bkt_\w{32}/.exec(text)![0];
const isGenerous = ({ body }: ModelRequest) => JSON.stringify(body).includes('Be generous');
const GENEROUS = ['--instructions', 'Be generous.'];
const CONTEXT = { context: { account: 'a1' } };

/** Writes a copy of the deployed config, with a change. */
function candidate(change: (config: any) => unknown = () => undefined): string {
  const config = JSON.parse(JSON.stringify(service.config));
  change(config);
  service.write('candidate.yaml', stringify(config));
  return 'candidate.yaml';
}

/** A run that pays 10, and would pay 90 if it were told to be generous. */
async function payingRun(fields: object = {}): Promise<string> {
  const task = outside.task((request) => use('pay', { n: isGenerous(request) ? 90 : 10 }), answer('Paid.'));
  const { id } = await service.complete(task, { agent: 'free', ...CONTEXT, ...fields });
  outside.hits = [];
  return id;
}

describe('a candidate file', () => {
  test('that is an unchanged copy of a rich config changes nothing and costs nothing', async () => {
    const lookUp = () => outside.task(use('look', { n: 1 }), answer('Found.')).input;
    const task = outside.task(
      use('delegate', { agent: 'helper', task: lookUp() }),
      use('consult', { task: lookUp() }),
      use('stamp'),
      use('write_file', { path: 'a.txt', content: 'a' }),
      use('pay', { n: 10 }),
      answer('{"paid":10}'),
    );
    await service.complete(task, { agent: 'rich', ...CONTEXT });
    outside.hits = [];
    const { code, stdout, stderr } = await backtest(
      '--config',
      candidate(),
      '-a',
      'rich',
      '--since',
      '7d',
      '--json',
    );
    expect(JSON.parse(stdout)).toMatchObject({
      passed: true,
      warnings: [],
      cost_usd: 0,
      summary: { same: 1 },
    });
    expect(code).toBe(0);
    expect(stderr).toContain('Agents from candidate.yaml: rich, helper, stamper.');
    expect(stderr).toContain('the service’s own apply: providers, skills.');
    expect(stderr).toContain('Estimate: 1 run for about $0.00');
    expect(outside.hits).toEqual([]);
  });

  test('with another prompt is reported with the arguments that differ, and fails CI', async () => {
    const id = await payingRun();
    const file = candidate(({ agents }) => (agents.free.instructions = 'Be generous.'));
    const { code, stdout } = await backtest(id, '--config', file, '--junit', 'reports/backtest.xml');
    expect(stdout).toContain('~ pay is called with another n (1 run)');
    expect(stdout).toContain('n: 10 → 90');
    expect(code).toBe(1);
    expect(readFileSync(join(service.dir, 'reports/backtest.xml'), 'utf8')).toContain('<failure');
    expect(outside.hits).toEqual([]);
  });

  test('may hold only an agent that names deployed tools and models', async () => {
    const id = await payingRun();
    const free = { ...service.config.agents.free, approval: { deny: ['pay'] } };
    service.write('part.yaml', `\ufeff${stringify({ agents: { free } }).replaceAll('\n', '\r\n')}`);
    const { stdout, stderr } = await backtest(id, '--config', 'part.yaml', '-a', 'free');
    expect(stdout).toContain('! pay was allowed, and would now be denied (1 run)');
    expect(stderr).toContain('it is tried without them: payments');
  });

  test('that changes only a sub-agent is estimated to cost, and that agent’s turns are counted', async () => {
    const part = outside.task(answer('Found.'));
    const task = outside.task(use('consult', { task: part.input }), answer('{"paid":0}'));
    const { id } = await service.complete(task, { agent: 'rich', ...CONTEXT });
    const file = candidate(({ agents }) => (agents.helper.instructions = 'Be formal.'));
    const { stdout, stderr } = await backtest(id, '--config', file, '--json');
    expect(stderr).not.toContain('should need no model call');
    expect(JSON.parse(stdout).turns).toEqual({ before: 3, after: 3, reused: 2 });
  });

  test('with another bind says in its report that this was not tried', async () => {
    const file = candidate(({ tools }) => (tools.pay.bind = { account: 'a2' }));
    const { stdout } = await backtest(await payingRun(), '--config', file);
    expect(stdout).toContain('another url or bind in the candidate, which cannot be tried: pay.');
  });

  test.each([[[]], [['-a', 'free']]])('whose only agent is misspelt is refused, with %j', async (flags) => {
    service.write('typo.yaml', 'agents: { fere: { model: small } }');
    const { code, stderr } = await backtest('--config', 'typo.yaml', ...flags);
    expect(stderr).toContain('the service has no "fere"');
    expect(code).toBe(2);
  });

  test('that names a tool which nobody has is refused', async () => {
    service.write('typo.yaml', 'agents: { free: { model: small, tools: [pya] } }');
    const { code, stderr } = await backtest('--config', 'typo.yaml', '-a', 'free');
    expect(stderr).toContain('no tool named "pya"');
    expect(code).toBe(2);
  });
});

describe('a backtest', () => {
  test('passes with as many changes as are tolerated', async () => {
    const { code, stdout } = await backtest(await payingRun(), ...GENEROUS, '--tolerate', '100%');
    expect(stdout).toContain('✓ Passed. 1 of 1 run changed');
    expect(code).toBe(0);
  });

  test('passes if only an ignored argument differs', async () => {
    const { code } = await backtest(await payingRun(), ...GENEROUS, '--ignore', 'pay.n');
    expect(code).toBe(0);
  });

  test('does not pass if the money did not reach a run', async () => {
    const free = await payingRun();
    const dear = (await service.complete(outside.task(answer('Hello.')), CONTEXT)).id;
    const file = candidate(({ agents }) => (agents.clerk.instructions = 'Be generous.'));
    const { code, stdout } = await perdure('backtest', free, dear, '--config', file, '--max-usd', '0.000001');
    expect(stdout).toContain('1 same, 0 changed, 0 failed, 1 not run');
    expect(stdout).toContain('1 run could not be paid for');
    expect(code).toBe(1);
  });

  test('gives the control’s rate, and calls the judge’s counts model-labelled', async () => {
    const opinion = '{"reason":"Warmer.","same_meaning":false,"better":"neither"}';
    const task = outside.task((request) =>
      answer(
        JSON.stringify(request.body).includes('Warmth wins') ? opinion : isGenerous(request) ? 'Yes!' : 'No.',
      ),
    );
    const { id } = await service.complete(task, CONTEXT);
    const { stdout } = await backtest(
      id,
      ...GENEROUS,
      '--control',
      '--judge',
      'small',
      '--rubric',
      'Warmth wins',
    );
    expect(stdout).toMatch(/No\. +│ Yes!/);
    expect(stdout).toContain('That could be chance (p = 1)');
    expect(stdout).toContain('Model-labelled by small, which compared 1 pair');
  });

  test('says so in a dry run only if --limit leaves runs out', async () => {
    await payingRun({ metadata: { batch: 'two' } });
    await payingRun({ metadata: { batch: 'two' } });
    const dryRun = (limit: string) => perdure('backtest', '--label', 'batch=two', '--dry-run', '-n', limit);
    expect((await dryRun('1')).stderr).toContain('More runs match than the newest 1.');
    expect(await dryRun('2')).toMatchObject({
      code: 0,
      stderr: '',
      stdout: expect.stringContaining('2 runs'),
    });
  });

  test('can be left running, shown again, listed and deleted', async () => {
    const id = idIn((await backtest(await payingRun(), ...GENEROUS, '--detach')).stdout);
    expect(await perdure('backtests', 'show', id, '--follow')).toMatchObject({
      code: 1,
      stdout: expect.stringContaining('n: 10 → 90'),
    });
    expect((await perdure('backtests')).stdout).toContain(id);
    await perdure('backtests', 'delete', id);
    expect((await perdure('backtests', 'show', id)).stderr).toContain('There is no backtest');
  });

  /** Its rehearsal under the generous instructions never gets a whole reply. */
  async function hangingRun() {
    const task = outside.task((request) => ({
      text: 'Hello.',
      after: isGenerous(request) ? 'hang' : undefined,
    }));
    return { task, id: (await service.complete(task, CONTEXT)).id as string };
  }

  test('is cancelled by Ctrl-C, and prints what it had found', async () => {
    const [found, { id }] = [await payingRun(), await hangingRun()];
    const args = [service.bin, 'backtest', found, id, ...GENEROUS, '--max-usd', '1'];
    const child = spawn(process.execPath, args, { cwd: service.dir, env: service.env });
    defer(() => child.kill('SIGKILL'));
    let output = '';
    for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (output += text));
    await until('its start', () => output.includes('Started'));
    await until(
      'a finding',
      async () => (await service.get(`/v1/backtests/${idIn(output)}`)).summary.changed === 1,
    );
    child.kill('SIGINT');
    expect(await once(child, 'close')).toEqual([4, null]);
    expect(output).toContain('n: 10 → 90');
    expect(output).toContain('The backtest was cancelled. (1 run)');
  });

  describeUnless(NO_TERMINAL, 'in a terminal', () => {
    test('keeps its progress on one line, until another command cancels it', async () => {
      const terminal = new Terminal(service, [
        'backtest',
        (await hangingRun()).id,
        ...GENEROUS,
        '--max-usd',
        '1',
      ]);
      defer(() => terminal.kill());
      await terminal.sees('0/1 ·');
      await terminal.sees('0/1 ·');
      await perdure('backtests', 'cancel', idIn(terminal.screen));
      expect(await terminal.exited).toBe(4);
      expect(terminal.screen.split('\n').filter((line) => line.includes('0/1 ·'))).toHaveLength(1);
    });
  });
});

test('the demo catches the bad prompt with no key and no service, and makes no refund in doing so', async () => {
  const env = { ...service.env, PERDURE_API_KEY: undefined, MODEL_KEY: undefined, DATABASE_URL: 'not one' };
  const { code, stdout } = await piped({ bin: service.bin, dir: scratchDir(defer), env }, [
    'backtest',
    '--demo',
  ]);
  expect(stdout).toContain('The model is scripted');
  expect(stdout).toContain('amount is higher in all 5 calls');
  expect(stdout).toMatch(
    /Real refunds made by the backtest: 0\. The shop counted 9 before it, and 9 after\.\n$/,
  );
  expect(code).toBe(0);
});
