// The file tools work on snapshots, so none of this needs a sandbox.
import { execFileSync } from 'node:child_process';
import { createHash, randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { Perdure } from '../../src/sdk/client/index.js';
import { scratchDir, useCleanup, useOutside } from '../support/hooks.js';
import { type Reply, answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { never, until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup();
const service = useService(outside, ({ config }) => {
  config.agents.clerk.tools = ['read_file', 'write_file', 'edit_file', 'list_files', 'look', 'pay'];
  config.agents.clerk.limits = { workspace: '20MB' };
  config.agents.tiny = { ...config.agents.clerk, limits: { workspace: '1KB', files: 3 } };
  config.agents.planner = { ...config.agents.clerk, mode: 'plan' };
});

const write = (path: string, content: string) => use('write_file', { path, content });
const file = (run: { id: string }, path: string) => service.get(`/v1/runs/${run.id}/files/${path}`);
const paths = async (url: string) => (await service.get(url)).data.map(({ path }: any) => path);

async function outcomeOf(call: Reply, fields: object) {
  const task = outside.task(call, answer('ok'));
  return { run: await service.complete(task, fields), result: task.last.results[0]! };
}

test('a page of a file shows no part of a key, and writing the file back does not destroy it', async () => {
  const key = `-----BEGIN PRIVATE KEY-----\n${'MIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n'.repeat(3)}-----END PRIVATE KEY-----\nlast\n`;
  const task = outside.task(
    use('read_file', { path: 'k', start_line: 3 }),
    write('k', '[redacted]\nnew'),
    answer('ok'),
  );
  const run = await service.complete(task, { files: { k: key } });
  expect(task.last.results).toEqual([
    '\n\n-----END PRIVATE KEY-----\nlast\n[Lines 3 to 6 of 6]',
    expect.stringMatching(/Not written/),
  ]);
  expect(await file(run, 'k')).toBe(key);
});

describe('edit_file', () => {
  test.each([
    ['LF text in a CRLF file', 'a\r\nb\r\nc\r\n', 'a\nb', 'x\ny\nz', 'x\r\ny\r\nz\r\nc\r\n'],
    ['CRLF text in an LF file', 'a\nb\n', 'a\r\nb', 'x\r\ny', 'x\ny\n'],
    ['a file with mixed endings', 'a\r\nb\nc\r\nd', 'b', 'x\ny', 'a\r\nx\ny\nc\r\nd'],
    ['a last line with no ending', 'a\r\nb', 'b', 'b\nc', 'a\r\nb\r\nc'],
    ['$& and $1', 'cost', 'cost', "$& $1 $$ $'", "$& $1 $$ $'"],
    ['a BOM and an emoji', '\uFEFF😀 a', 'a', 'b', '\uFEFF😀 b'],
  ])('with %s changes only the passage', async (_name, before, old_text, new_text, after) => {
    const { run } = await outcomeOf(use('edit_file', { path: 'f', old_text, new_text }), {
      files: { f: before },
    });
    expect(await file(run, 'f')).toBe(after);
  });

  test('refuses a passage that is missing or ambiguous, unless all are meant', async () => {
    const edit = (fields: object) =>
      outcomeOf(use('edit_file', { path: 'f', new_text: 'b', ...fields }), { files: { f: 'a a' } });
    expect([(await edit({ old_text: 'z' })).result, (await edit({ old_text: 'a' })).result]).toEqual([
      expect.stringMatching(/not in/),
      expect.stringMatching(/2 times/),
    ]);
    expect(await file((await edit({ old_text: 'a', replace_all: true })).run, 'f')).toBe('b b');
  });
});

test('read_file gives ranges and pages, and list_files a tree', async () => {
  const files = { 'src/a.txt': 'one\ntwo\nthree\n', long: `${'x'.repeat(999)}\n`.repeat(120) };
  const calls: Reply['calls'] = [
    ['read_file', { path: 'src/a.txt', start_line: 2, end_line: 2 }],
    ['read_file', { path: 'long' }],
    ['read_file', { path: 'src' }],
    ['read_file', { path: '../x' }],
    ['list_files', {}],
  ];
  const task = outside.task({ calls }, answer('ok'));
  await service.complete(task, { files });
  expect(task.last.userTexts[1]).toMatch(/Added to the workspace: "src\/a.txt", "long"/);
  expect(task.last.results).toEqual([
    'two\n[Lines 2 to 2 of 3]',
    expect.stringMatching(/x\n\[Lines 1 to 50 of 120; go on with start_line 51\]$/),
    expect.stringMatching(/is a folder/),
    expect.stringMatching(/leads out of the workspace/),
    'long (120000)\nsrc/\n  a.txt (14)',
  ]);
});

test('a download of a missing file names the nearest', async () => {
  const run = await service.complete(outside.task(answer('ok')), { files: { 'Report.md': '' } });
  expect((await service.request('GET', `/v1/runs/${run.id}/files/report.md`)).json).toMatchObject({
    status: 404,
    detail: 'There is no file "report.md". Did you mean "Report.md" (in another letter case)?',
  });
});

test('a JSON body is read in the charset that it declares', async () => {
  const body = { agent: 'clerk', input: outside.task(answer('ok')).input, files: { f: 'Müller' } };
  const run = await service.post('/v1/runs?wait=60', Buffer.from(JSON.stringify(body), 'latin1'), {
    'content-type': 'application/json; charset=ISO-8859-1',
  });
  expect(await file(run, 'f')).toBe('Müller');
});

test('calls on the workspace keep their order within a turn', async () => {
  const calls = [1, 2, 3, 4].flatMap((n): Reply['calls'] & object => [
    ['write_file', { path: 'f', content: `v${n}` }],
    ['read_file', { path: 'f' }],
  ]);
  const task = outside.task({ calls }, answer('ok'));
  await service.complete(task);
  expect(task.last.results.filter((_, index) => index % 2)).toEqual(['v1', 'v2', 'v3', 'v4']);
});

test('every view of the files can be had at any step', async () => {
  const task = outside.task(
    write('notes/a.txt', 'one\n'),
    write('notes/a.txt', 'two\n'),
    write('in.txt', 'changed\n'),
    answer('ok'),
  );
  const run = await service.complete(task, { files: { 'in.txt': 'given\n', kept: '' } });
  const at = `/v1/runs/${run.id}`;

  expect(await Promise.all([2, 3, 4].map((step) => file(run, `notes/a.txt?step=${step}`)))).toEqual([
    'one\n',
    'one\n',
    'two\n',
  ]);
  expect((await service.request('GET', `${at}/files/notes/a.txt?step=0`)).status).toBe(404);
  expect((await service.request('GET', `${at}/files?step=8`)).json.detail).toMatch(/step: .* has 7 steps/);
  expect([await paths(`${at}/files?step=0`), await paths(`${at}/files?path=notes`)]).toEqual([
    ['in.txt', 'kept'],
    ['notes/a.txt'],
  ]);
  const { next_cursor } = await service.get(`${at}/files?limit=3`);
  expect(await paths(`${at}/files?cursor=${next_cursor}`)).toEqual(['notes/a.txt']);
  expect([run.artifacts.map(({ path }: any) => path), await paths(`${at}/artifacts?step=2`)]).toEqual([
    ['in.txt', 'notes/a.txt'],
    ['notes/a.txt'],
  ]);
  expect((await service.get(`${at}/diff?from=2&step=4`)).data).toMatchObject([
    {
      path: 'notes/a.txt',
      change: 'changed',
      patch: '--- a/notes/a.txt\n+++ b/notes/a.txt\n@@ -1,1 +1,1 @@\n-one\n+two\n',
    },
  ]);

  const dir = scratchDir(defer);
  execFileSync('tar', ['-xzf', '-'], {
    cwd: dir,
    input: (await service.request('GET', `${at}/archive?step=2`)).bytes,
  });
  expect(['in.txt', 'kept', 'notes/a.txt'].map((path) => readFileSync(join(dir, path), 'utf8'))).toEqual([
    'given\n',
    '',
    'one\n',
  ]);
});

describe('an upload', () => {
  const formOf = (fields: Record<string, string>, files: Record<string, Buffer>) => {
    const form = new FormData();
    for (const [path, bytes] of Object.entries(files)) form.append('files', new Blob([bytes]), path);
    for (const [name, value] of Object.entries(fields)) form.append(name, value);
    return form;
  };

  test('of binary files over the JSON limit comes back whole, as a download that no browser runs', async () => {
    const [big, page] = [randomBytes(9 * 1024 * 1024), Buffer.from('<script>alert(1)</script>')];
    const fields = { agent: 'clerk', input: outside.task(answer('ok')).input, run: '{"metadata":{"a":1}}' };
    const key = { 'idempotency-key': 'upload' };
    const run = await service.post(
      '/v1/runs?wait=60',
      formOf(fields, { 'data/big.bin': big, 'é x.html': page }),
      key,
    );
    expect(run).toMatchObject({ status: 'completed', metadata: { a: 1 } });
    const got = await service.request('GET', `/v1/runs/${run.id}/files/data/big.bin`);
    expect([got.bytes.equals(big), got.headers.get('etag')]).toEqual([
      true,
      `"${createHash('sha256').update(big).digest('hex')}"`,
    ]);
    expect(
      Object.fromEntries(
        (await service.request('GET', `/v1/runs/${run.id}/files/${encodeURIComponent('é x.html')}`)).headers,
      ),
    ).toMatchObject({
      'content-type': 'application/octet-stream',
      'content-disposition': `attachment; filename="__x.html"; filename*=UTF-8''%c3%a9%20x.html`,
      'content-security-policy': expect.stringMatching(/sandbox/),
      'x-content-type-options': 'nosniff',
    });
    expect((await service.request('POST', '/v1/runs', formOf(fields, { other: page }), key)).status).toBe(
      409,
    );
  });

  test('keeps the quotes and line breaks of a name, and its percent signs', async () => {
    const names = ['100%25 %41.txt', 'a "b".txt', 'two\nlines'];
    const files = Object.fromEntries(names.map((name) => [name, Buffer.from('x')]));
    const run = await service.post(
      '/v1/runs?wait=60',
      formOf({ agent: 'clerk', input: outside.task(answer('ok')).input }, files),
    );
    expect(await paths(`/v1/runs/${run.id}/files`)).toEqual(names);
  });

  test('by the client keeps a name that looks like an escape', async () => {
    const names = ['a "b".txt', 'a%22b \uFFFD.html'];
    const client = new Perdure({ url: service.url, key: service.env.PERDURE_API_KEY! });
    const run = await client.submit(
      { agent: 'clerk', input: `${outside.task(answer('ok')).input} \uFFFD` },
      { uploads: names.map((path) => ({ path, content: new Blob(['x']) })) },
    );
    await service.reach(run, 'completed');
    expect(await paths(`/v1/runs/${run.id}/files`)).toEqual(names);
  });

  test('with a field that is not UTF-8 is refused with the cause', async () => {
    const form = Buffer.from(
      '--b\r\nContent-Disposition: form-data; name="input"\r\n\r\nMüller\r\n--b--\r\n',
      'latin1',
    );
    const { json } = await service.request('POST', '/v1/runs', form, {
      'content-type': 'multipart/form-data; boundary=b',
    });
    expect(json).toMatchObject({ status: 400, detail: expect.stringMatching(/"input" is not valid UTF-8/) });
  });

  test.each([
    ['read_file', {}],
    ['edit_file', { old_text: '5', new_text: '6' }],
  ])('that is not UTF-8 is named as such by %s', async (tool, args) => {
    const task = outside.task(use(tool, { path: 'bills.csv', ...args }), answer('ok'));
    await service.post(
      '/v1/runs?wait=60',
      formOf({ agent: 'clerk', input: task.input }, { 'bills.csv': Buffer.from('Müller;5', 'latin1') }),
    );
    expect(task.last.results).toEqual([
      expect.stringMatching(/^Error: "bills.csv" is not valid UTF-8 text.*iconv/),
    ]);
  });

  test.each(['../x', 'a/../../x', '/etc/x', '..\\x', 'C:\\x', 'a/', '', 'a\0b', 'n'.repeat(256)])(
    'to %j is refused',
    async (path) => {
      const { json } = await service.request('POST', '/v1/runs', {
        agent: 'clerk',
        input: 'x',
        files: { [path]: 'x' },
      });
      expect(json).toMatchObject({ status: 422, errors: [{ field: 'files' }] });
    },
  );

  test('that is malformed, leaves the workspace or passes a limit is refused, and makes no run', async () => {
    const post = async (body: unknown, headers = {}) =>
      (await service.request('POST', '/v1/runs', body, headers)).json;
    const task = { agent: 'tiny', input: 'x' };
    expect(await post(formOf(task, { '../x': Buffer.of(1) }))).toMatchObject({
      status: 422,
      detail: expect.stringMatching(/leads out/),
    });
    expect(await post(formOf(task, { big: Buffer.alloc(2000) }))).toMatchObject({
      status: 413,
      detail: expect.stringMatching(/1KB \(limits\.workspace\)/),
    });
    expect((await post(formOf(task, { huge: Buffer.alloc(21 * 1024 * 1024) }))).status).toBe(413);
    expect((await post(formOf({ ...task, run: '[' }, {}))).status).toBe(400);
    expect(
      (
        await post('--b\r\nContent-Disposition: form-data; name="f"; filename="f"\r\n\r\ncut', {
          'content-type': 'multipart/form-data; boundary=b',
        })
      ).status,
    ).toBe(400);
    expect((await post({ ...task, files: { a: '', 'a/b': '' } })).detail).toMatch(/"a" is a file/);
    expect((await service.get('/v1/runs?agent=tiny')).data).toEqual([]);
  });
});

test('a write past a limit names it, and the last good files stay', async () => {
  const { run, result } = await outcomeOf(write('f', 'x'.repeat(2000)), {
    agent: 'tiny',
    files: { f: 'good' },
  });
  expect([result, await file(run, 'f')]).toEqual([
    expect.stringMatching(/1KB \(limits\.workspace\)/),
    'good',
  ]);
});

describe('a thread', () => {
  const read = use('read_file', { path: 'f' });

  test('carries its transcript and files on, also past a cancel, one run at a time', async () => {
    outside.tools.look = never;
    const task = outside.task(write('f', 'from the first'), use('look'), read, answer('ok'));
    const first = await service.submit(task);
    await until('the call', () => outside.hits.length);
    const next = { agent: 'clerk', input: 'go on', thread_id: first.thread_id, files: { g: 'new' } };
    expect((await service.request('POST', '/v1/runs', { ...next, on_busy: 'reject' })).json.code).toBe(
      'thread_busy',
    );
    expect((await service.request('POST', '/v1/runs', { ...next, thread_id: 'mine' })).status).toBe(404);
    await service.reach(await service.post(`/v1/runs/${first.id}/cancel`), 'cancelled');

    const second = await service.reach(await service.post('/v1/runs', next), 'completed');
    expect(task.last.results.slice(1)).toEqual([expect.stringMatching(/run ended/), 'from the first']);
    expect([await paths(`/v1/runs/${second.id}/files`), second.artifacts]).toEqual([['f', 'g'], []]);
    const transcript = task.last.messages;
    await service.reach(await service.replay(second, { from_step: 2 }), 'completed');
    expect(task.last.messages).toEqual(transcript);
  });

  test('is undone to a step for its next run, which is told, and its record is left alone', async () => {
    const task = outside.task(write('f', 'v1'), write('f', 'v2'), answer('ok'), read, answer('ok'));
    const run = await service.complete(task);
    expect((await service.request('POST', `/v1/threads/${run.thread_id}/undo`, { step: 9 })).status).toBe(
      422,
    );
    await service.post(`/v1/threads/${run.thread_id}/undo`, { step: 2 });
    await service.complete(task, { thread_id: run.thread_id });
    expect([task.last.results.at(-1), task.last.userTexts.at(-1), await file(run, 'f')]).toEqual([
      'v1',
      expect.stringMatching(/put back/),
      'v2',
    ]);
  });

  test('in plan mode writes nothing until it is moved to build, while its run is live', async () => {
    const task = outside.task(write('f', 'too early'), use('pay'), write('f', 'built'), answer('ok'));
    const run = await service.submit(task, { mode: 'plan' });
    const [approval] = await service.pending(run);
    expect([task.last.results[0], await paths(`/v1/runs/${run.id}/files`)]).toEqual([
      expect.stringMatching(/plan mode/),
      [],
    ]);
    expect(
      (await service.request('POST', `/v1/threads/${run.thread_id}/mode`, { mode: 'build-unsafe' })).status,
    ).toBe(422);
    await service.post(`/v1/threads/${run.thread_id}/mode`, { mode: 'build' });
    await service.decide(approval, { decision: 'deny' });
    expect((await service.reach(run, 'completed')).mode).toBe('build');
    expect([await file(run, 'f'), task.last.statuses.join().match(/Mode: \w+/g)]).toEqual([
      'built',
      ['Mode: plan', 'Mode: build'],
    ]);
  });

  test('keeps a stricter mode for its next run and its replays, and never gets a looser one than its agent’s', async () => {
    const task = outside.task(answer('ok'));
    const run = await service.complete(task, { mode: 'plan' });
    const later = [
      await service.submit(task, { thread_id: run.thread_id }),
      await service.replay(run, { from_step: 1 }),
    ];
    expect(later.map(({ mode }) => mode)).toEqual(['plan', 'plan']);
    const { json } = await service.request('POST', '/v1/runs', {
      agent: 'planner',
      input: 'x',
      mode: 'build',
    });
    expect(json.detail).toMatch(/mode: .*nothing looser than "plan"/);
  });
});
