import { execFileSync, spawn } from 'node:child_process';
import {
  chmodSync,
  existsSync,
  mkdirSync,
  readdirSync,
  rmSync,
  statSync,
  symlinkSync,
  truncateSync,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeEach, expect, jest, test } from '@jest/globals';
import fc from 'fast-check';
import { Limits } from '../../../src/domain/environment.js';
import { EMPTY_TREE } from '../../../src/domain/workspace.js';
import { Blobs } from '../../../src/platform/store/blobs.js';
import { restoreFolder } from '../../../src/platform/workspace/restore.js';
import { scanFolder } from '../../../src/platform/workspace/scan.js';
import { Snapshot } from '../../../src/platform/workspace/snapshot.js';
import { scratchDir, useCleanup } from '../../support/hooks.js';
import { describeUnless } from '../../support/needs.js';

const defer = useCleanup();
let blobDir: string;
let blobs: Blobs;
beforeEach(() => void (blobs = new Blobs((blobDir = scratchDir(defer)))));

const scan = (dir: string, options = {}) =>
  scanFolder(blobs, dir, { limits: Limits.parse({}), snapshot_exclude: [], ...options });
const restore = (dir: string, tree: string, known?: any) =>
  restoreFolder(blobs, dir, tree, { known, trash: scratchDir(defer) });
const sh = (dir: string, script: string) =>
  execFileSync('sh', ['-c', script], { cwd: dir, encoding: 'latin1' });
const storedBytes = () =>
  readdirSync(blobDir, { recursive: true })
    .map((name) => statSync(join(blobDir, `${name}`)))
    .filter((stats) => stats.isFile())
    .reduce((sum, { size }) => sum + size, 0);

async function pathsOf(tree: string, after?: string[]): Promise<string[]> {
  const snapshot = new Snapshot(blobs, tree);
  const paths = [];
  for await (const { names } of snapshot.walk(await snapshot.folder('.'), after)) paths.push(names.join('/'));
  return paths;
}

describeUnless(process.platform === 'linux' ? undefined : 'these use GNU find and /proc', 'on disk', () => {
  /** By another program than ours. */
  const describeDisk = (dir: string) =>
    sh(
      dir,
      `find . -mindepth 1 -printf '%p %y %m %l\\n' | LC_ALL=C sort; find . -type f -exec sha1sum {} + | LC_ALL=C sort`,
    );

  test('a restore gives back modes, links, empty folders, a nested .git, odd names and large files', async () => {
    const [from, to] = [scratchDir(defer), scratchDir(defer)];
    sh(
      from,
      `mkdir -p empty repo/.git/refs private; echo x > repo/.git/HEAD; echo y > run.sh; chmod 750 run.sh; chmod 700 private
      ln -s run.sh link; ln -s /nowhere dangling; : > 'new
line'; echo z > "$(printf 'caf\\351')"; echo z > '😀 __proto__'; head -c 700000 /dev/urandom > big`,
    );
    const { root } = await scan(from);
    await restore(to, root.entry.hash);
    expect(describeDisk(to)).toBe(describeDisk(from));
    expect((await scan(to)).root.entry.hash).toBe(root.entry.hash);
  });

  test('any folder can be turned into any other, and a scan that trusts its memory agrees with one that does not', async () => {
    const path = fc
      .array(fc.constantFrom('a', 'b', 'a.b'), { minLength: 1, maxLength: 3 })
      .map((names) => names.join('/'));
    const edits = fc.array(fc.tuple(path, fc.constantFrom('one', 'two', 'dir', 'link', 'remove', 'chmod')), {
      maxLength: 12,
    });
    const apply = (dir: string, list: [string, string][]) => {
      for (const [name, edit] of list) {
        const at = join(dir, name);
        try {
          mkdirSync(dirname(at), { recursive: true });
          if (edit === 'chmod') chmodSync(at, 0o711);
          else if (edit === 'one' || edit === 'two') writeFileSync(at, edit);
          else rmSync(at, { recursive: true, force: true });
          if (edit === 'dir') mkdirSync(at);
          if (edit === 'link') symlinkSync('missing/target', at);
        } catch {
          // The edit does not fit what is there.
        }
      }
    };
    const property = fc.asyncProperty(edits, edits, async (first, second) => {
      const dir = scratchDir(defer);
      apply(dir, first);
      const [before, earlier] = [describeDisk(dir), (await scan(dir)).root];
      apply(dir, second);
      const later = (await scan(dir, { known: earlier })).root;
      expect(later.entry).toEqual((await scan(dir)).root.entry);
      await restore(dir, earlier.entry.hash, later);
      expect(describeDisk(dir)).toBe(before);
    });
    await fc.assert(property, { seed: 7860, numRuns: 40 });
  });

  test('a folder that grows and shrinks past the size at which it is split has the hash of a fresh scan', async () => {
    const range = fc.record({
      from: fc.nat(150),
      count: fc.nat(150),
      text: fc.constantFrom('one', 'two', undefined),
    });
    const property = fc.asyncProperty(fc.array(range, { minLength: 3, maxLength: 6 }), async (ranges) => {
      const dir = scratchDir(defer);
      let known;
      for (const { from, count, text } of ranges) {
        for (let n = from; n < from + count; n++)
          if (text) writeFileSync(join(dir, `file-${n}`), text);
          else rmSync(join(dir, `file-${n}`), { force: true });
        known = (await scan(dir, { known })).root;
        expect(await pathsOf(known.entry.hash)).toEqual(readdirSync(dir).sort());
        expect(known.entry).toEqual((await scan(dir)).root.entry);
      }
    });
    await fc.assert(property, { seed: 7860, numRuns: 8 });
  });

  test('a scan after one change in a large folder asks the store about no part that is unchanged', async () => {
    const dir = scratchDir(defer);
    for (let n = 0; n < 300; n++) writeFileSync(join(dir, `file-${n}`), 'same');
    const first = (await scan(dir)).root;
    writeFileSync(join(dir, 'file-77'), 'changed');
    const has = jest.spyOn(blobs.objects, 'has');
    await scan(dir, { known: first });
    // Files as new as these are read again, so the two texts are asked about, with the folder and one of its 16 parts.
    expect(new Set(has.mock.calls.flat()).size).toBeLessThanOrEqual(4);
  });

  test('a change that keeps a file’s size and its time of modification is seen', async () => {
    const dir = scratchDir(defer);
    const write = (text: string) => (writeFileSync(join(dir, 'f'), text), utimesSync(join(dir, 'f'), 1, 1));
    write('aaa');
    await sleep(60);
    const known = (await scan(dir)).root;
    write('bbb');
    expect((await scan(dir, { known })).root.entry.hash).not.toBe(known.entry.hash);
  });

  test('code that swaps a folder for a link during scans and restores reaches nothing outside', async () => {
    const [dir, outside, wanted] = [scratchDir(defer), scratchDir(defer), scratchDir(defer)];
    sh(outside, 'for n in $(seq 40); do echo host-only > f$n; done');
    sh(dir, `mkdir d; for n in $(seq 40); do echo mine > d/f$n; done; ln -s ${outside} l`);
    sh(wanted, 'mkdir d; for n in $(seq 40); do echo overwritten > d/f$n; done');
    const [known, target, untouched] = [
      (await scan(dir)).root,
      (await scan(wanted)).root.entry.hash,
      describeDisk(outside),
    ];
    const swap = `const { renameSync: mv } = require('fs'); console.log(); for (const end = Date.now() + 60000; Date.now() < end;) for (const [a, b] of [['d','t'],['l','d'],['d','l'],['t','d']]) try { mv(a, b) } catch {}`;
    const swapper = spawn(process.execPath, ['-e', swap], { cwd: dir, env: {} });
    defer(() => new Promise((resolve) => swapper.once('exit', resolve).kill('SIGKILL')));
    await new Promise((resolve) => swapper.stdout.once('data', resolve));

    for (let round = 0; round < 100; round++) await scan(dir);
    const keepsLink = { ...known, children: new Map([['d', known.children!.get('d')!]]) };
    for (let round = 0; round < 50; round++) await restore(dir, target, keepsLink).catch(() => {});
    expect(sh(blobDir, 'grep -rl host-only . || true')).toBe('');
    expect(describeDisk(outside)).toBe(untouched);
  });

  test('pipes are skipped, listed folders are left out but not within .git, and a sparse giant is refused unread', async () => {
    const dir = scratchDir(defer);
    sh(dir, 'mkfifo pipe; mkdir -p app/build .git/build; : > app/build/x; : > build');
    const { root, leftOut } = await scan(dir, { snapshot_exclude: ['build'] });
    expect([await pathsOf(root.entry.hash), leftOut]).toEqual([
      ['.git', '.git/build', 'app', 'build'],
      ['app/build'],
    ]);
    truncateSync(join(dir, 'build'), 2 ** 40);
    await expect(scan(dir)).rejects.toThrow(/more than 1GB \(limits\.workspace\)/);
    expect(existsSync(join(dir, 'pipe'))).toBe(true);
  });
});

const withFiles = (snapshot: Snapshot, files: Record<string, string | { target: string }>) =>
  blobs.write(async (batch) => {
    const changes = [];
    for (const [path, value] of Object.entries(files)) {
      const entry =
        typeof value === 'string'
          ? { kind: 'file' as const, mode: 0o644, ...(await batch.add(Buffer.from(value))) }
          : { kind: 'link' as const, ...value };
      changes.push({ names: path.split('/'), entry });
    }
    return snapshot.with(batch, changes);
  });

test('one change among 10,000 files in one folder stores under 20 KB, and is the only difference', async () => {
  const many = Object.fromEntries(Array.from({ length: 10_000 }, (_, n) => [`file-${n}.txt`, 'same']));
  const before = await withFiles(new Snapshot(blobs, EMPTY_TREE), many);
  const bytes = storedBytes();
  const has = jest.spyOn(blobs.objects, 'has');
  const after = await withFiles(before, { 'file-77.txt': 'other' });
  // The file, the folder, and one part at each of the two or three levels of its split.
  expect(has.mock.calls.length).toBeLessThanOrEqual(5);
  expect(storedBytes() - bytes).toBeLessThan(20_000);
  const differences = [];
  for await (const { names } of before.differences(after)) differences.push(names);
  expect(differences).toEqual([['file-77.txt']]);
  expect((await withFiles(after, { 'file-77.txt': 'same' })).tree).toBe(before.tree);
});

test('a walk goes on from any path', async () => {
  const { tree } = await withFiles(new Snapshot(blobs, EMPTY_TREE), {
    'a/b/c': '',
    'a/d': '',
    'a.b': '',
    'a-b/c': '',
    z: '',
  });
  const all = await pathsOf(tree);
  expect(all).toEqual(['a', 'a/b', 'a/b/c', 'a/d', 'a-b', 'a-b/c', 'a.b', 'z']);
  for (const [index, path] of all.entries())
    expect(await pathsOf(tree, path.split('/'))).toEqual(all.slice(index + 1));
});

test('links are followed within the workspace, and refused where they lead out', async () => {
  const files = await withFiles(new Snapshot(blobs, EMPTY_TREE), {
    'real/f': 'x',
    'in/relative': { target: '../real' },
    'in/absolute': { target: '/workspace/real/new' },
    up: { target: '../etc' },
    host: { target: '/etc/passwd' },
    loop: { target: 'loop' },
  });
  expect((await files.file('/workspace/in/relative/../real/./f')).names).toEqual(['real', 'f']);
  expect(await files.resolve('in/absolute')).toEqual({ names: ['real', 'new'], entry: undefined });
  for (const path of ['up/x', 'host', '..', 'real/../..', '/etc/passwd', '/workspace2/f'])
    await expect(files.resolve(path)).rejects.toThrow(/leads out/);
  await expect(files.resolve('loop')).rejects.toThrow(/loop of links/);
  await expect(files.resolve('real/f/g')).rejects.toThrow(/is a file/);
});
