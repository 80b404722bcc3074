import { execFileSync } from 'node:child_process';
import {
  chmodSync,
  existsSync,
  mkdirSync,
  readFileSync,
  readdirSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { parse, stringify } from 'yaml';
import { NO_TERMINAL, Terminal, piped } from '../support/command.js';
import { scratchDir, useCleanup, useOutside } from '../support/hooks.js';
import { describeUnless, testWithSandbox } from '../support/needs.js';
import { type Reply, answer, configFor, use } from '../support/outside.js';
import { Service, useService } from '../support/service.js';
import { latch, until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup();
const service = useService(outside, ({ config }) => {
  config.models.large = { ...config.models.small, id: 'large-1' };
  config.agents.default = {
    ...config.agents.clerk,
    tools: ['look', 'pay', 'ask_human', 'read_file', 'write_file', 'shell'],
  };
});

const perdure = (...args: string[]) => piped(service, args);
const json = async (...args: string[]) => JSON.parse((await perdure(...args, '--json')).stdout);
const write = (path: string, content: string) => use('write_file', { path, content });
const read = (path: string, at: Service = service) => readFileSync(join(at.dir, path), 'utf8');
const REFUSED: Reply = { error: { status: 401, message: 'Bad key' } };

function terminal(args: string[], at: Service = service): Terminal {
  const opened = new Terminal(at, args);
  defer(() => opened.kill());
  return opened;
}

describe('through a pipe', () => {
  test('run takes its task from standard input, uploads, fetches, and prints only the answer', async () => {
    service.write('in/notes é.txt', 'seven');
    const task = outside.task(
      use('read_file', { path: 'notes é.txt' }),
      write('out/a.txt', 'made'),
      answer('It is \x1b[2Jseven.'),
    );
    const { code, stdout, stderr } = await piped(
      service,
      ['run', '-f', 'in/notes é.txt', '--out', 'saved'],
      task.input,
    );
    expect([code, stdout]).toEqual([0, 'It is \x1b[2Jseven.\n']);
    expect(task.requests[1]!.results[0]).toContain('seven');
    expect(stderr).toMatch(/→ read_file notes é.txt.*→ write_file.*completed · 3 turns/s);
    expect(stderr).not.toContain('\x1b');
    expect([readdirSync(join(service.dir, 'saved')), read('saved/out/a.txt')]).toEqual([['out'], 'made']);
  });

  test.each(['run', 'chat'])('%s refuses input that is not UTF-8, and says so', async (command) => {
    const { code, stderr } = await piped(service, [command], Buffer.from('Pay Müller\n', 'latin1'));
    expect(stderr).toMatch(/perdure: Standard input is not valid UTF-8 text/);
    expect(code).toBe(2);
  });

  test('a .env in UTF-16, as PowerShell writes it, is named as the fault', async () => {
    const dir = scratchDir(defer);
    writeFileSync(join(dir, '.env'), Buffer.from('\ufeffKEY=1\r\n', 'utf16le'));
    const { stderr } = await piped({ bin: service.bin, env: service.env, dir }, ['runs']);
    expect(stderr).toMatch(/^perdure: \.env is not valid UTF-8 text: .*UTF-16.* Save it as UTF-8\.\n$/);
  });

  test('a Python environment named .env is passed over', async () => {
    const dir = scratchDir(defer);
    mkdirSync(join(dir, '.env'));
    expect((await piped({ bin: service.bin, env: service.env, dir }, ['--version'])).code).toBe(0);
  });

  test('run names the nearest file to one that is missing', async () => {
    service.write('shots/9.41\u202fAM.png', '');
    const { stderr } = await perdure('run', 'Look', '-f', 'shots/9.41 AM.png');
    expect(stderr).toContain('(with U+202F in place of U+0020)?');
  });

  test('a run that waits on a question names the command that answers it', async () => {
    const task = outside.task(use('ask_human', { question: 'Which?' }), answer('ok'));
    const [, hint] = /To answer: perdure (.*)/.exec((await perdure('run', task.input)).stderr)!;
    expect((await perdure(...hint!.split(' '))).code).toBe(0);
    await until('the answer to be read', () => task.last.results[0] === 'TEXT');
  });

  test('a run that needs a person exits with 3, and is then shown, approved with an edit and followed', async () => {
    const task = outside.task(use('pay', { n: 100 }), use('pay', { n: 2 }), answer('paid'));
    const waiting = await perdure('run', task.input, '--json');
    const run = JSON.parse(waiting.stdout);
    expect([waiting.code, run.status, outside.hits]).toEqual([3, 'waiting', []]);
    expect(waiting.stderr).toContain(`perdure approve ${run.pending_approvals[0]}`);
    const [shown, listed, inbox] = await Promise.all([
      perdure('show', run.id),
      perdure('runs', '--status', 'waiting'),
      perdure('approvals'),
    ]);
    expect(shown.stdout).toMatch(/Allow pay\?\n {2}n: 100/);
    expect(listed.stdout).toMatch(new RegExp(`${run.id} +needs approval +default`));
    expect(inbox.stdout).toContain(run.pending_approvals[0]);

    expect((await perdure('approve', run.id, '--arguments', '{"n":40}')).code).toBe(0);
    await until('the second call', async () => (await service.approvals(run)).length === 2);
    await perdure('deny', run.id, '--reason', 'Once is enough');
    expect(await perdure('show', run.id, '--follow')).toMatchObject({ code: 0, stdout: 'paid\n' });
    expect([outside.hits.map(({ args }) => args), task.last.results[1]]).toEqual([
      [{ n: 40 }],
      expect.stringContaining('Once is enough'),
    ]);
    expect(JSON.parse((await perdure('show', run.id, '--step', '3', '--request')).stdout)).toEqual(
      task.requests[1]!.body,
    );
  });

  test('a failure exits with 1, and is replayed alone or in bulk', async () => {
    const task = outside.task(use('look', { n: 1 }), ({ body }) =>
      body.model === 'large-1' ? answer('mended') : REFUSED,
    );
    const failed = await perdure('run', task.input);
    expect(failed).toMatchObject({
      code: 1,
      stdout: '',
      stderr: expect.stringMatching(/provider_auth.*perdure replay run_/s),
    });
    const [id] = /run_\w+/.exec(failed.stderr)!;
    expect(await json('replay', '--failed', '--since', '1h', '--dry-run')).toMatchObject([
      { run_id: id, replay_id: null },
    ]);
    expect(await perdure('replay', id, '--model', 'large')).toMatchObject({ code: 0, stdout: 'mended\n' });
    expect(outside.hits).toHaveLength(1);

    const other = await service.reach(await service.submit(task), 'failed');
    const [{ run_id, replay_id }] = await json('replay', '--failed', '--since', '1h', '--model', 'large');
    expect([run_id, (await service.reach({ id: replay_id }, 'completed')).output]).toEqual([
      other.id,
      'mended',
    ]);
  });

  test('--detach prints an id that cancel takes, and budget frees a paused run', async () => {
    const id = (await perdure('run', outside.task({ after: 'hang' }).input, '--detach')).stdout.trim();
    expect((await perdure('cancel', id)).stdout).toBe(`${id} is cancelled.\n`);
    expect((await perdure('show', id, '--follow')).code).toBe(4);

    const paused = await json('run', outside.task(use('look'), answer('done')).input, '--max-turns', '1');
    expect(paused.budget_shortfall.limit).toBe('max_turns');
    await perdure('budget', paused.id, '--max-turns', '5');
    await service.reach(paused, 'completed');
  });

  test('keys, secrets, skills and models are managed without curl', async () => {
    const key = (
      await perdure('keys', 'create', '--name', 'finance', '--roles', 'read,approve')
    ).stdout.trim();
    const asFinance = (...args: string[]) =>
      piped({ ...service, env: { ...service.env, PERDURE_API_KEY: key, PERDURE_URL: service.url } }, args);
    expect(await asFinance('run', 'anything')).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('"submit"'),
    });
    await perdure('keys', 'revoke', (await json('keys')).find(({ name }: any) => name === 'finance').id);
    expect((await asFinance('runs')).code).toBe(2);

    await piped(service, ['secrets', 'set', 'LEDGER_TOKEN'], 'a-long-secret-value\r\n');
    expect((await perdure('secrets')).stdout).toMatch(/^Secret +Set\nLEDGER_TOKEN +just now\n$/);
    expect((await perdure('skills')).stdout).toMatch(/data-analysis +built_in +available/);
    expect((await perdure('models')).stdout).toMatch(/^small +mock +small-1 /m);
    const tested = await perdure('models', 'test', 'nonesuch');
    expect([tested.code, tested.stderr]).toEqual([2, expect.stringMatching(/nonesuch.*known: .*small/)]);
  });

  test('a mistake is named, with exit code 2', async () => {
    const mistakes: [string[], RegExp][] = [
      [['run'], /Give a task/],
      [['run', 'x', '--max-usd', 'lots'], /--max-usd.*lots/],
      [['run', 'x', '-f', 'absent.txt'], /no file absent.txt/],
      [['run', 'x', '-a', 'clark'], /clark.*clerk/],
      [['show', '..'], /not a name or an id/],
      [['replay', '--failed'], /--since/],
      [['runs', '--data', 'elsewhere'], /no data folder/],
    ];
    for (const [args, message] of mistakes)
      expect(await perdure(...args)).toEqual({ code: 2, stdout: '', stderr: expect.stringMatching(message) });
  });

  test('chat reads one message a line', async () => {
    const task = outside.task(answer('first'), answer('second'));
    const { code, stdout } = await piped(
      service,
      ['chat'],
      `\ufeff${task.input}\r\n/model large\r\nAnd then?\r\n/cost\r\n`,
    );
    expect([code, stdout]).toEqual([
      0,
      expect.stringMatching(/^first\nlarge\nsecond\n\$0\.\d+ for 2 model calls/),
    ]);
    expect([task.last.body.model, task.last.userTexts]).toEqual(['large-1', [task.input, 'And then?']]);
  });
});

describe('--workdir', () => {
  let made = 0;
  function project(files: Record<string, string>): string {
    const dir = `project-${++made}`;
    for (const [path, content] of Object.entries(files)) service.write(`${dir}/${path}`, content);
    return dir;
  }

  testWithSandbox(
    'sends what git tracks and no secret, and applies the changes with their modes',
    async () => {
      const dir = project({
        'a.txt': 'one\r\n',
        'old/b.txt': 'b',
        'run.sh': 'echo ran',
        '.env': 'KEY=1',
        '.gitignore': 'build/\n',
        'build/x': 'x',
      });
      chmodSync(join(service.dir, dir, 'run.sh'), 0o755);
      execFileSync('git', ['init', '-q'], { cwd: join(service.dir, dir) });
      const command =
        'ls -A; ./run.sh; printf two >> a.txt; rm -r old; cp run.sh new.sh; ln -s /etc/passwd link; mkdir -p .git/hooks; touch .git/hooks/pre-commit';
      const task = outside.task(use('shell', { command }), answer('done'));
      const { code, stderr } = await perdure('run', task.input, '--workdir', dir, '--apply');
      expect([code, task.last.results[0]]).toEqual([
        0,
        expect.stringMatching(/^\.git\n\.gitignore\na\.txt\nold\nrun\.sh\nran/),
      ]);
      expect(stderr).toMatch(/Not sent.*\.env.*Links are not applied: link.*\+two.*Applied 3 changes/s);
      expect(readdirSync(join(service.dir, dir)).sort()).toEqual([
        '.env',
        '.git',
        '.gitignore',
        'a.txt',
        'build',
        'new.sh',
        'run.sh',
      ]);
      expect([read(`${dir}/a.txt`), statSync(join(service.dir, dir, 'new.sh')).mode & 0o100]).toEqual([
        'one\r\ntwo',
        0o100,
      ]);
      expect(existsSync(join(service.dir, dir, '.git/hooks/pre-commit'))).toBe(false);
    },
  );

  test('applies nothing unasked, over a local edit, or through a link', async () => {
    const dir = project({ 'a.txt': 'one', 'b.txt': 'one' });
    const task = outside.task(
      write('a.txt', 'two'),
      write('b.txt', 'two'),
      write('out/c.txt', 'new'),
      answer('done'),
    );
    const { id } = await json('run', task.input, '--workdir', dir);
    expect(read(`${dir}/a.txt`)).toBe('one');

    service.write(`${dir}/b.txt`, 'mine');
    mkdirSync(join(service.dir, 'beyond'));
    symlinkSync('../beyond', join(service.dir, dir, 'out'));
    expect(await perdure('apply', id, '--workdir', dir, '--yes')).toMatchObject({
      code: 5,
      stderr: expect.stringMatching(
        /b.txt: it has changed here too\n {2}out\/c.txt: out is not a folder here/,
      ),
    });
    expect([read(`${dir}/a.txt`), read(`${dir}/b.txt`), readdirSync(join(service.dir, 'beyond'))]).toEqual([
      'one',
      'mine',
      [],
    ]);
  });
});

describeUnless(NO_TERMINAL, 'in a terminal', () => {
  test('run streams, and asks for approvals, answers, money and the diff inline', async () => {
    service.write('tty/a.txt', 'one\n');
    const task = outside.task(
      { text: 'Paying \x1b[2K\rnow.', calls: [['pay', { n: 100 }]] },
      use('pay', { n: 5, to: 'a\u202eb' }),
      use('ask_human', { question: 'Which account?' }),
      write('a.txt', 'two\n'),
      answer('All done.'),
    );
    const tty = terminal(['run', task.input, '--max-turns', '4', '--workdir', 'tty']);
    await tty.sees('n: 100');
    await tty.answer('[e]dit', 'e');
    await tty.answer('Arguments: {"n":100}', '\x15{"n":');
    await tty.answer('[e]dit', 'e');
    await tty.answer('Arguments: {"n":100}', '\x15{"n":40}');
    await tty.sees('to: a\\u{202e}b');
    await tty.answer('[n]o', 'n');
    await tty.answer('Why?', 'Wrong payee');
    await tty.sees('Which account?');
    await tty.answer('Answer:', 'Savings');
    await tty.answer('New max_turns', '9');
    await tty.sees('+two');
    await tty.answer('Apply 1 change to tty?', 'y');

    expect([await tty.exited, outside.hits.map(({ args }) => args), read('tty/a.txt')]).toEqual([
      0,
      [{ n: 40 }],
      'two\n',
    ]);
    expect(task.last.results.slice(1, 3)).toEqual([expect.stringContaining('Wrong payee'), 'Savings']);
    expect([tty.screen.match(/All done\./g)!.length, tty.raw.includes('Paying \x1b[2K')]).toEqual([1, false]);
  });

  test('a question that is settled elsewhere is withdrawn, and Ctrl-C cancels the run', async () => {
    const tty = terminal([
      'run',
      outside.task(use('pay', { n: 1 }), { text: 'Thinking ', after: 'hang' }).input,
      '--label',
      'from=tty',
    ]);
    await tty.sees('[y]es');
    const [run] = (await service.get('/v1/runs?metadata.from=tty')).data;
    await service.decide({ id: run.pending_approvals[0] }, { decision: 'approve' });
    await tty.sees('settled elsewhere');
    await tty.sees('Thinking');
    tty.type('\x03');
    expect([await tty.exited, (await service.get(`/v1/runs/${run.id}`)).status]).toEqual([4, 'cancelled']);
  });

  test('chat keeps a thread, takes steering, and obeys its commands', async () => {
    const steered = latch();
    outside.tools.look = () => steered.opened.then(() => 'seen');
    const task = outside.task(
      use('look'),
      write('a.txt', 'draft\n'),
      answer('Written.'),
      answer('Still here.'),
    );
    const fresh = outside.task(answer('A new start.'));
    const tty = terminal(['chat']);
    await tty.answer('> ', task.input);
    await tty.answer('→ look', 'Keep it short');
    const [run] = (await service.get('/v1/runs?limit=1')).data;
    await until('the message', async () =>
      (await service.events(run)).some(({ type }) => type === 'message.received'),
    );
    steered.open();
    await tty.sees('Written.');
    const exchanges = [
      ['/diff', '+draft'],
      ['/undo', 'Took back the changes to a.txt.'],
      ['/undo', 'No file has been changed.'],
      ['/mode plan', '\nplan'],
      ['/model nonesuch', '\nnonesuch'],
      ['Hello?', 'no model named'],
      ['/model large', '\nlarge'],
      ['Hello?', 'Still here.'],
      ['/cost', 'for 4 model calls'],
      ['/skills', 'data-analysis'],
      ['/cmds', '/restart'],
      ['/nope', 'There is no command /nope'],
      ['/restart', 'a new thread'],
      [fresh.input, 'A new start.'],
    ];
    for (const [line, reply] of exchanges) {
      await tty.answer('> ', line!);
      await tty.sees(reply!);
    }
    await tty.answer('> ', '\x04');
    expect([await tty.exited, task.last.userTexts.includes('Keep it short'), fresh.last.userTexts]).toEqual([
      0,
      true,
      [fresh.input],
    ]);
    const [second] = (await service.get(`/v1/runs?thread_id=${run.thread_id}`)).data;
    expect([second.mode, second.model, (await service.get(`/v1/runs/${second.id}/files`)).data]).toEqual([
      'plan',
      'large',
      [],
    ]);
  });

  test('init writes a config that doctor accepts, and keeps the key off the screen', async () => {
    const empty = new Service(defer);
    const tty = terminal(['init'], empty);
    await tty.answer('Which model', 'gpt');
    await tty.sees('Expected PROVIDER/NAME');
    await tty.answer('Which model', 'openai/gpt-6-luna');
    await tty.answer('OPENAI_API_KEY', 'sk-typed-by-the-test');
    for (const [question, reply] of [
      ['run code', 'n'],
      ['web pages', 'y'],
      ['ask before', ''],
      ['in dollars', '$0.50'],
    ])
      await tty.answer(question!, reply!);
    expect([await tty.exited, tty.screen.includes('sk-typed')]).toEqual([0, false]);
    expect(parse(read('perdure.yaml', empty)).agents.default).toMatchObject({
      model: 'openai/gpt-6-luna',
      tools: ['web_fetch', 'ask_human'],
      budget: { max_usd: 0.5 },
    });
    expect([read('.env', empty), read('.gitignore', empty)]).toEqual([
      'OPENAI_API_KEY=sk-typed-by-the-test\n',
      '.env\n.perdure/\n',
    ]);
    expect(await piped(empty, ['doctor'])).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('default on openai/gpt-6-luna'),
    });

    empty.write('perdure.yaml', 'agents: { default: { model: openai/gpt-6-luna, tols: [] } }');
    expect(await piped(empty, ['doctor'])).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(/✗ Config.*tols/s),
    });
  });
});

test('with no service running, a command starts one for itself, and a later one goes on with its run', async () => {
  const alone = new Service(defer);
  delete alone.env.PERDURE_API_KEY;
  alone.write('perdure.yaml', stringify(configFor(outside), { aliasDuplicateObjects: false }));
  const first = await piped(alone, [
    'run',
    '-a',
    'clerk',
    outside.task(use('pay', { n: 3 }), answer('paid')).input,
  ]);
  expect([first.code, existsSync(join(alone.dir, '.perdure/address'))]).toEqual([3, false]);
  const second = await piped(alone, ['approve', /apr_\w+/.exec(first.stderr)![0]]);
  expect([second.code, second.stdout, outside.hits.length]).toEqual([0, 'paid\n', 1]);
});
