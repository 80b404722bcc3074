import { spawnSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync, statfsSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { useCleanup, useOutside } from '../support/hooks.js';
import { describeUnless } from '../support/needs.js';
import { answer, configFor, use } from '../support/outside.js';
import { Service } from '../support/service.js';
import { fileOf } from '../support/trees.js';
import { latch, until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup();

const mount = (dir: string) =>
  spawnSync('mount', ['-t', 'tmpfs', '-o', 'size=200m', 'tmpfs', dir]).status === 0;
const unmount = (dir: string) => spawnSync('umount', ['--lazy', dir]);

function lack(): string | undefined {
  const dir = mkdtempSync(join(tmpdir(), 'perdure-test-'));
  const canMount = mount(dir);
  if (canMount) unmount(dir);
  rmSync(dir, { recursive: true });
  return canMount
    ? process.env.PERDURE_TEST_NO_SANDBOX || undefined
    : 'this needs the right to mount a small file system';
}

describeUnless(lack(), 'on a disk that fills', () => {
  test('steps wait, nothing is lost or done twice, and all goes on when there is room', async () => {
    const config = configFor(outside);
    config.agents.clerk.tools = ['shell', 'look'];
    const service = new Service(defer, config);
    const data = join(service.dir, '.perdure');
    mkdirSync(data);
    mount(data);
    defer(() => service.kill().then(() => unmount(data)));
    await service.start();
    const filler = join(data, 'filler');
    mkdirSync(filler);
    // Tried until it works, since a step's own files come and go.
    const take = (megabytes: number) =>
      until(
        'room to take',
        () => spawnSync('fallocate', ['-l', `${megabytes}M`, join(filler, String(megabytes))]).status === 0,
      );
    const stalled = (run: any) =>
      until(
        'the step to wait',
        async () => (await service.get(`/v1/runs/${run.id}`)).retrying?.code === 'disk_full',
      );

    // There is room for the command's file, but not for its snapshot too.
    const { bavail, bsize } = statfsSync(data);
    await take(Math.floor((bavail * bsize) / 2 ** 20) - 55);
    const big = outside.task(
      use('shell', { command: 'echo once >> log; head -c 35000000 /dev/urandom > big' }),
      answer('ok'),
    );
    const first = await service.submit(big);
    await stalled(first);
    await take(30);
    const second = await service.submit(outside.task(use('shell', { command: 'true' }), answer('ok')));
    await stalled(second);
    expect((await service.request('GET', '/readyz')).json.detail).toBe('Not ready: disk.');

    // Now not even the database can be written, just as a reply that has been paid for arrives.
    const reply = latch();
    const paid = outside.task(() => reply.opened.then(() => answer('x'.repeat(8_000_000))));
    const third = await service.submit(paid, { budget: { max_usd: 100 } });
    await until('the request', () => paid.requests.length === 1);
    await take(19);
    reply.open();
    await service.logged(/could not record a step/);
    const refused = await service.request('POST', '/v1/runs', {
      agent: 'clerk',
      input: 'x'.repeat(8_000_000),
    });
    expect([refused.status, refused.json.code]).toEqual([507, 'disk_full']);

    rmSync(filler, { recursive: true });
    for (const run of [first, second, third])
      expect((await service.reach(run, 'completed')).retrying).toBeNull();
    expect([await fileOf(service, first, 'log'), big.last.results, paid.requests.length]).toEqual([
      'once\n',
      [expect.not.stringMatching(/space|full/i)],
      1,
    ]);
  });
});
