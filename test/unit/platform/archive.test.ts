import { execFileSync } from 'node:child_process';
import { readFileSync, readlinkSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { expect, test } from '@jest/globals';
import { EMPTY_TREE } from '../../../src/domain/workspace.js';
import { Blobs } from '../../../src/platform/store/blobs.js';
import { archiveOf } from '../../../src/platform/workspace/archive.js';
import { Snapshot } from '../../../src/platform/workspace/snapshot.js';
import { scratchDir, useCleanup } from '../../support/hooks.js';

const defer = useCleanup();

test('the system’s tar unpacks long names, other scripts, links and files of any length', async () => {
  const deep = `${'folder-'.repeat(20)}/`.repeat(3) + 'n'.repeat(200);
  const contents = { empty: '', block: 'b'.repeat(512), 'отчёт 😀.txt': 'x'.repeat(513), [deep]: 'deep' };
  const blobs = new Blobs(scratchDir(defer));
  const files = await blobs.write(async (batch) =>
    new Snapshot(blobs, EMPTY_TREE).with(batch, [
      { names: ['link'], entry: { kind: 'link', target: deep } },
      ...(await Promise.all(
        Object.entries(contents).map(async ([path, text]) => ({
          names: path.split('/'),
          entry: { kind: 'file' as const, mode: 0o755, ...(await batch.add(Buffer.from(text))) },
        })),
      )),
    ]),
  );

  const cwd = scratchDir(defer);
  execFileSync('tar', ['-xzf', '-'], { cwd, input: await buffer(archiveOf(files, new Date(86_400_000))) });
  for (const [path, text] of Object.entries(contents))
    expect(readFileSync(join(cwd, path), 'utf8')).toBe(text);
  expect(readlinkSync(join(cwd, 'link'))).toBe(deep);
  expect(statSync(join(cwd, 'block')).mode & 0o100).toBe(0o100);
  expect(statSync(join(cwd, 'block')).mtimeMs).toBe(86_400_000);
});
