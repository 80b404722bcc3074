// What a model is shown by the tools with which it fixes code, and what a pipeline gets from the same calls.
import { expect, test } from '@jest/globals';
import { useOutside } from '../support/hooks.js';
import { describeWithSandbox } from '../support/needs.js';
import { type Reply, answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';

const PROJECT = {
  'app/package.json': '{"scripts": {"test": "node --test"}}',
  'app/a.test.js': `const { test } = require('node:test');
for (let n = 0; n < 300; n++) test('passes ' + n, () => {});
test('rounds up', () => require('node:assert').equal(12, 13));\n`,
};
const FAILING_COMMAND = 'echo ok 1 adds; echo not ok 2 ships; exit 1';
const KEY_LINE = 'MIIEvQIBADANBgkqhkiG9w0BAQEFAASC';
const MASK = `export default { afterTool: (_call, { text }) => ({ text: text.replaceAll('Harbour Lane 12', '[address]') }) };`;

describeWithSandbox('the coding tools', () => {
  const outside = useOutside();
  const service = useService(outside, (service) => {
    const { config } = service;
    service.write('mask.mjs', MASK);
    config.middleware = ['./mask.mjs'];
    config.agents.clerk.tools = ['run_tests', 'read_result', 'edit_file', 'search_files'];
    const steps = [
      { id: 'edit', tool: 'edit_file', arguments: { path: 'f', old_text: 'a', new_text: 'b' } },
      { id: 'tests', tool: 'run_tests', arguments: { command: 'echo 1..1; echo ok 1 adds' } },
    ];
    const output = { edit: '${steps.edit}', tests: '${steps.tests}' };
    const failing = { id: 'tests', tool: 'run_tests', arguments: { command: FAILING_COMMAND } };
    config.agents.failing = { ...config.agents.clerk, strategy: 'pipeline', options: { steps: [failing] } };
    config.agents.line = { ...config.agents.clerk, strategy: 'pipeline', options: { steps, output } };
  });

  async function resultsOf(files: object, ...calls: Reply[]) {
    const task = outside.task(...calls, answer('ok'));
    await service.complete(task, { files });
    return task.last.results;
  }

  /** Runs tests, and then reads the whole of their result. */
  async function testAndReadOn(files: object, args: object) {
    const readOn = ({ results }: { results: string[] }) =>
      use('read_result', { id: /id "(.+)"/.exec(results[0]!)?.[1], length: 50_000 });
    const task = outside.task(use('run_tests', args), readOn, answer('ok'));
    await service.complete(task, { files });
    return task.last.results;
  }

  test('run_tests shows a failure without the passes, and read_result has them', async () => {
    const [shown, whole] = await testAndReadOn(PROJECT, { path: 'app' });
    expect(shown).toMatch(
      /^Error: FAILED: npm test\nTests: 1 failed, 300 passed\.\n- rounds up \(a\.test\.js:3\)\n.*12 == 13/,
    );
    expect(shown).not.toContain('passes');
    expect(whole).toContain('passes 299');
  });

  test('what middleware hides is hidden in the whole output too, however long that is', async () => {
    const command =
      'echo 1..1; echo Harbour Lane 12; seq 100000; echo not ok 1 ships; echo "# to Harbour Lane 12"; exit 1';
    const [shown, whole] = await testAndReadOn({}, { command });
    expect(shown).toMatch(/- ships\n {2}to \[address\]\n\[Exit code 1\]\n\[read_result has/);
    expect(whole).toContain('1..1\n[address]\n1\n2\n');
  });

  test('run_tests says that it stopped tests that hang, and what had failed by then', async () => {
    const command = 'echo 1..2; echo not ok 1 adds; echo waiting for the port; sleep 100';
    const [shown] = await resultsOf({}, use('run_tests', { command, timeout_s: 2 }));
    expect(shown).toMatch(/^Error: FAILED: .*\n- adds\n.*waiting for the port\n.*Stopped after 2 s/s);
  });

  test('edit_file shows the nearest passage on a miss, and then the changed lines', async () => {
    const edit = (old_text: string) => use('edit_file', { path: 'f', old_text, new_text: 'total = 0' });
    const files = { f: 'pass\npass\ntotal = price  * count\nprint(total)\n' };
    expect(
      await resultsOf(files, edit('total = price * count'), edit('pass'), edit('total = price  * count')),
    ).toEqual([
      'Error: old_text is not in "f". The nearest passage differs only in white space:\n3|total = price  * count',
      expect.stringContaining('2 times (lines 1, 2)'),
      'Replaced one place in f.\n2|pass\n3|total = 0\n4|print(total)',
    ]);
  });

  test('edit_file shows no part of a key that is beside a change, or near a miss', async () => {
    const f = `-----BEGIN PRIVATE KEY-----\n${`${KEY_LINE}\n`.repeat(3)}-----END PRIVATE KEY-----\n`;
    const results = await resultsOf(
      { f },
      use('edit_file', { path: 'f', old_text: `${KEY_LINE.slice(0, 24)}?`, new_text: '' }),
      use('edit_file', {
        path: 'f',
        old_text: 'END PRIVATE KEY-----',
        new_text: 'END PRIVATE KEY-----\nmore',
      }),
    );
    expect(results).toEqual([expect.stringContaining('is not in'), expect.stringContaining('6|more')]);
    expect(results.join()).not.toContain('MIIE');
  });

  test('search_files gives the lines around a match, or only the files', async () => {
    const results = await resultsOf(
      { 'a.txt': 'one\ntwo\nthree\nfour\n', 'b/c.txt': 'two\ntwo\n', 'd.txt': 'none\n' },
      use('search_files', { pattern: 'two', path: 'a.txt', context_lines: 1 }),
      use('search_files', { pattern: 'two', files_only: true }),
    );
    expect(results).toEqual(['a.txt-1-one\na.txt:2:two\na.txt-3-three', 'a.txt\nb/c.txt']);
  });

  test('a pipeline gets the lines that failed and the output, as they were printed', async () => {
    const run = await service.reach(await service.submit(outside.task(), { agent: 'failing' }), 'failed');
    expect(run.error?.message).toContain('- not ok 2 ships\n\nok 1 adds\nnot ok 2 ships\n[Exit code 1]');
  });

  test('a pipeline gets plain results', async () => {
    const run = await service.complete(outside.task(), { agent: 'line', files: { f: 'a' } });
    expect(run.output).toEqual({
      edit: 'Replaced one place in f.',
      tests: 'PASSED: echo 1..1; echo ok 1 adds\n1..1\nok 1 adds',
    });
  });
});
