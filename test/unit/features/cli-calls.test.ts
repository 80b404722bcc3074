// What a coding CLI's own tools are run with, once a call has been judged.
import { expect, test } from '@jest/globals';
import type { JsonObject } from '../../../src/domain/json.js';
import { claude } from '../../../src/features/coding-cli/claude.js';

function judge(name: string, input: JsonObject, edited?: JsonObject) {
  const tool = claude.own[name]!;
  const shown = tool.toOurs(input);
  return { shown, run: tool.toTheirs(edited ?? shown, input) };
}

test('a command runs with none of the switches that its approver was not shown', () => {
  const input = { command: 'make', timeout: 5000, run_in_background: true, dangerouslyDisableSandbox: true };
  expect(judge('Bash', input).run).toEqual({ command: 'make', timeout: 5000 });
});

test('an argument that the approver removed does not come back', () => {
  const input = { file_path: '/workspace/a', old_string: 'x', new_string: 'y', replace_all: true };
  expect(judge('Edit', input, { path: 'a', old_text: 'x', new_text: 'y' }).run).not.toHaveProperty(
    'replace_all',
  );
});

test('the folder that an absolute pattern lists is the path that is judged', () => {
  expect(judge('Glob', { path: '/workspace/public', pattern: '/workspace/private/**/*.key' })).toEqual({
    shown: { path: 'private' },
    run: { path: '/workspace/private', pattern: '**/*.key' },
  });
});
