import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { SuiteFile } from '../../../src/cli/eval/suite-file.js';
import { readSuite } from '../../../src/cli/eval/suite.js';
import { useCleanup } from '../../support/hooks.js';
import { scratchDir } from '../../support/scratch.js';

const defer = useCleanup();
const INPUT = '  yes: no\r\n# not a comment\n';
const EXISTING =
  '# Ours\nagent: a # why\ntasks:\n  # First\n  - { name: old, input: Hi, checks: [contains: x] }\n# End\n';

async function addTo(text: string) {
  const path = join(scratchDir(defer), 'tasks.yaml');
  writeFileSync(path, text);
  const file = await SuiteFile.open(path);
  const checks = [{ check: { rubric: 'Kind' }, why: 'A reason' }];
  file.add({ terms: { name: 'new', input: INPUT }, checks, origin: 'Saved.', judge: 'small' });
  await file.save();
  return { written: readFileSync(path, 'utf8'), suite: await readSuite(path) };
}

test.each([
  ['tasks', EXISTING],
  ['a byte order mark and CRLF', `\ufeff${EXISTING.replaceAll('\n', '\r\n')}`],
  ['only carriage returns between lines', EXISTING.replaceAll('\n', '\r')],
  ['nothing', ''],
  ['only a comment', '# Ours\n'],
  ['an empty list', 'tasks: [] # None yet\n'],
  ['a key with no list', '# Ours\ntasks: # None yet\n  # Soon\n'],
])('a file with %s gains the task and keeps its comments', async (_what, text) => {
  const { written, suite } = await addTo(text);
  expect(suite.tasks.at(-1)).toMatchObject({ name: 'new', input: INPUT });
  expect(suite.tasks).toHaveLength(text.includes('old') ? 2 : 1);
  for (const comment of [...(text.match(/#.*/g) ?? []), '# A reason']) expect(written).toContain(comment);
});

test('a file that is no suite is refused', async () => {
  await expect(addTo('agents: {}\n')).rejects.toThrow('is not valid');
});
