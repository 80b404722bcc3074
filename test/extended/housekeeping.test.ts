import { createHash } from 'node:crypto';
import { readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { keyOf } from '../../src/platform/store/blobs.js';
import { FolderObjects } from '../../src/platform/store/objects/objects.js';
import { useOutside } from '../support/hooks.js';
import { answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { approveNext, childrenOf, fileOf } from '../support/trees.js';
import { never, until } from '../support/until.js';

const outside = useOutside();
const service = useService(outside, (service) => {
  const { config } = service;
  config.housekeeping = { grace: '1ms' };
  config.models.small.images = true;
  config.skills = ['./skills'];
  Object.assign(config.agents.clerk, {
    tools: ['look', 'pay', 'write_file', 'read_file'],
    delegates: ['clerk'],
  });
  config.agents.wary = { ...config.agents.clerk, approval: { ask: ['delegate'] } };
  config.agents.skilled = { model: 'small', tools: ['load_skill', 'pay'], skills: { offer: 'ours' } };
  service.write('skills/ours/SKILL.md', '---\nname: ours\ndescription: Ours\n---\nFirst version');
});

const PNG = Buffer.from(
  'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==',
  'base64',
);
const blobDir = () => join(service.dir, '.perdure/blobs');
const sweep = () => sleep(5).then(() => service.sweep());
const sweepTwice = () => sweep().then(sweep);
const remove = (path: string) => service.request('DELETE', path);
const write = (path: string, content: string) => use('write_file', { path, content });

function placeOf(content: string | Buffer): string {
  const key = keyOf(createHash('sha256').update(content).digest('hex'));
  const found = readdirSync(blobDir(), { recursive: true })
    .map(String)
    .find((path) => path.endsWith(key));
  return found === undefined ? 'gone' : found.startsWith('trash') ? 'trash' : 'kept';
}

test('a deleted thread’s blobs go, but for those that a fork, a replay or another thread uses', async () => {
  const helper = outside.task(write('child.txt', 'child, failed'), { error: { status: 400 } });
  const task = outside.task(
    write('a.txt', 'early'),
    use('delegate', { task: helper.input }),
    write('a.txt', 'middle'),
    write('a.txt', 'late'),
    answer('ok'),
  );
  const run = await service.complete(task, {
    files: { 'shared.txt': 'shared' },
    images: [`data:image/png;base64,${PNG.toString('base64')}`],
  });
  const fork = await service.post(`/v1/threads/${run.thread_id}/fork`, {});
  task.lines[1] = answer('stop');
  const replay = await service.reach(await service.replay(run, { from_step: 3 }), 'completed');
  const places = () => ['early', 'middle', 'late', 'shared', 'child, failed', PNG].map(placeOf);
  await sweepTwice();
  expect(places()).toEqual(['kept', 'kept', 'kept', 'kept', 'kept', 'kept']);

  await remove(`/v1/threads/${run.thread_id}`);
  await sweepTwice();
  expect([places(), await fileOf(service, replay, 'a.txt')]).toEqual([
    ['kept', 'gone', 'kept', 'kept', 'gone', 'kept'],
    'early',
  ]);
  await remove(`/v1/runs/${replay.id}`);
  await sweepTwice();
  expect(places()).toEqual(['gone', 'gone', 'kept', 'kept', 'gone', 'kept']);
  await remove(`/v1/threads/${fork.id}`);
  await sweepTwice();
  expect(
    readdirSync(blobDir(), { recursive: true, withFileTypes: true })
      .filter((entry) => entry.isFile())
      .map(({ name }) => name),
  ).toEqual(['owner']);
});

test('a blob that a pass has put in the trash can still be read, and comes back if a run uses it', async () => {
  const run = await service.complete(outside.task(answer('ok')), { files: { f: 'in flight' } });
  const key = keyOf(createHash('sha256').update('in flight').digest('hex'));
  // As if the pass had looked just before the run was recorded.
  await new FolderObjects(blobDir()).move(key, `trash/${key}`);
  expect([placeOf('in flight'), await fileOf(service, run, 'f')]).toEqual(['trash', 'in flight']);
  await sweep();
  expect(placeOf('in flight')).toBe('kept');
});

test('a parked run keeps its skill, and a run in line its upload, through any number of passes', async () => {
  const task = outside.task(use('pay'), use('load_skill', { name: 'ours' }), answer('ok'));
  const run = await service.submit(task, { agent: 'skilled' });
  await service.pending(run);
  const waiting = await service.submit(outside.task(answer('ok')), {
    thread_id: run.thread_id,
    files: { 'next.txt': 'queued upload' },
  });
  service.write('skills/ours/SKILL.md', '---\nname: ours\ndescription: Ours\n---\nSecond version');
  await service.get('/v1/skills');
  await sweepTwice();
  await service.crash();
  await approveNext(service, run);
  expect(await fileOf(service, await service.reach(waiting, 'completed'), 'next.txt')).toBe('queued upload');
  expect(task.last.results[1]).toContain('First version');

  await service.get('/v1/skills');
  await sweepTwice();
  await service.complete(outside.task(answer('ok')), { agent: 'skilled' });
  expect(placeOf('---\nname: ours\ndescription: Ours\n---\nSecond version')).toBe('kept');
});

test('deleting a run takes its sub-agents, and its thread goes on from the run before', async () => {
  const first = await service.complete(outside.task(answer('first answer')), { files: { f: 'one' } });
  const { thread_id } = first;
  const helper = outside.task(answer('helped'));
  const second = await service.complete(
    outside.task(answer(''), use('delegate', { task: helper.input }), answer('secret answer')),
    { thread_id, files: { f: 'two' } },
  );
  const [child] = await childrenOf(service, second);
  expect((await remove(`/v1/runs/${first.id}`)).json.code).toBe('run_continued');
  expect((await remove(`/v1/runs/${child.id}`)).json.code).toBe('sub_agent');
  expect((await remove(`/v1/runs/${second.id}`)).status).toBe(204);
  for (const { id } of [second, child])
    expect((await service.request('GET', `/v1/runs/${id}`)).status).toBe(404);

  const task = outside.task(use('pay'));
  const third = await service.submit(task, { thread_id });
  await service.pending(third);
  expect(JSON.stringify(task.last.messages)).toMatch(/^(?!.*secret answer).*first answer/);
  expect([await fileOf(service, third, 'f'), (await remove(`/v1/runs/${third.id}`)).json.code]).toEqual([
    'one',
    'thread_busy',
  ]);
});

test('deleting a replay does not let a second one send again the call that it took over', async () => {
  const run = await service.submit(outside.task(use('pay'), answer('ok')));
  await service.pending(run);
  await service.reach(await service.post(`/v1/runs/${run.id}/cancel`), 'cancelled');
  const replay = await service.replay(run);
  await approveNext(service, replay);
  await remove(`/v1/runs/${(await service.reach(replay, 'completed')).id}`);
  expect((await service.pending(await service.replay(run)))[0].kind).toBe('unknown_outcome');
});

test('a replay does not start afresh, unasked, a sub-agent that was deleted with the replayed run', async () => {
  const helper = outside.task(use('pay'), use('pay'), answer('ok'));
  const task = outside.task(use('delegate', { task: helper.input }), answer('ok'));
  const run = await service.submit(task, { agent: 'wary' });
  await approveNext(service, run);
  await approveNext(service, run);
  await until('the second payment to be asked for', async () => (await service.approvals(run)).length === 3);
  await service.reach(await service.post(`/v1/runs/${run.id}/cancel`), 'cancelled');
  // No longer its thread's latest, the run is replayed in a new one.
  await service.complete(outside.task(answer('ok')), { thread_id: run.thread_id });
  const replay = await service.replay(run);
  await service.pending(replay);
  expect((await remove(`/v1/threads/${run.thread_id}`)).status).toBe(204);
  await approveNext(service, replay);

  const [asked] = await service.pending(replay);
  expect([asked.kind, asked.tool]).toEqual(['unknown_outcome', 'delegate']);
  helper.lines = [answer('afresh')];
  await service.decide(asked, { decision: 'retry' });
  await service.reach(replay, 'completed');
  expect([task.last.results[0], outside.hits.length]).toEqual([expect.stringContaining('afresh'), 1]);
});

test('bulk replay: a dry run changes nothing, replays start at their pace, and asking twice at once replays each once', async () => {
  let isDown = true;
  const failing = (status: number) =>
    outside.task(use('look'), () => (isDown ? { error: { status } } : answer('ok')));
  const metadata = { batch: 'outage' };
  const failed = [];
  for (const status of [401, 401, 400, 401])
    failed.push(await service.reach(await service.submit(failing(status), { metadata }), 'failed'));
  isDown = false;
  const idsOf = ({ data }: any) => data.map(({ run_id }: any) => run_id);
  const filter = { error_code: 'provider_auth', metadata };
  expect(
    idsOf(await service.post('/v1/replays', { metadata, failed_after: failed[2].ended_at, dry_run: true })),
  ).toEqual([failed[2].id, failed[3].id]);
  expect(idsOf(await service.post('/v1/replays', { ...filter, dry_run: true }))).toEqual(
    [0, 1, 3].map((n) => failed[n].id),
  );

  const pages = await Promise.all(
    [1, 2].map(() => service.post('/v1/replays', { ...filter, limit: 2, per_minute: 60_000 })),
  );
  expect(
    pages
      .flatMap(idsOf)
      .filter((id) => id !== failed[3].id)
      .sort(),
  ).toEqual([failed[0].id, failed[1].id]);
  await service.post('/v1/replays', filter);
  expect((await service.post('/v1/replays', filter)).data).toEqual([]);
  for (const n of [0, 1, 3]) {
    const { replayed_by } = await service.get(`/v1/runs/${failed[n].id}`);
    expect(replayed_by).toHaveLength(1);
    await service.reach({ id: replayed_by[0] }, 'completed');
  }
  expect(outside.hits).toHaveLength(4);

  isDown = true;
  for (const _ of [1, 2]) await service.reach(await service.submit(failing(400), { metadata }), 'failed');
  isDown = false;
  const { data } = await service.post('/v1/replays', { metadata, per_minute: 120 });
  expect(data.map(({ starts_at }: any) => Date.parse(starts_at) - Date.parse(data[0].starts_at))).toEqual([
    0, 500, 1000,
  ]);
  for (const { replay_id, starts_at } of data)
    expect((await service.reach({ id: replay_id }, 'completed')).started_at >= starts_at).toBe(true);
});

test('blobs that belong to another database are left alone', async () => {
  const owner = readFileSync(join(blobDir(), 'owner'));
  writeFileSync(join(blobDir(), 'owner'), 'another');
  expect((await service.request('POST', '/v1/system/housekeeping')).json.detail).toMatch(
    /belongs to another database/,
  );
  writeFileSync(join(blobDir(), 'owner'), owner);
});

test('retention deletes idle threads, and keeps live ones, the usage and the audit trail', async () => {
  outside.tools.look = never;
  const [ended, live] = [
    await service.complete(outside.task(answer('ok'))),
    await service.submit(outside.task(use('look'))),
  ];
  await until('the call', () => outside.hits.length > 0);
  const usage = await service.get('/v1/usage');
  expect((await sweep()).threads_deleted).toBe(0);
  service.config.housekeeping.keep_runs = '1ms';
  service.write('perdure.yaml', JSON.stringify(service.config));
  await until('the new config to apply', async () => (await sweep()).threads_deleted > 0);
  expect(
    await Promise.all(
      [ended, live].map(async ({ id }) => (await service.request('GET', `/v1/runs/${id}`)).status),
    ),
  ).toEqual([404, 200]);
  expect(await service.get('/v1/usage')).toEqual(usage);
  expect(JSON.stringify(await service.get('/v1/audit?type=thread.deleted'))).toContain(ended.thread_id);
});
