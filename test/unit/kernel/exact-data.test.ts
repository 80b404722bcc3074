import { createHash } from 'node:crypto';
import { readFileSync, readdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { dataIn, parseJson } from '../../../src/domain/json.js';
import { redactInSlices, redactor } from '../../../src/domain/redaction.js';
import { textOfResult } from '../../../src/features/remote/mcp/server.js';
import { findRun } from '../../../src/kernel/journal/runs.js';
import { ROOT_CALLER } from '../../../src/kernel/tenants/keys.js';
import { deleteThread } from '../../../src/kernel/threads/delete.js';
import { listEvents } from '../../../src/kernel/views/events.js';
import { getRun } from '../../../src/kernel/views/runs.js';
import { getWholeResult } from '../../../src/kernel/views/steps.js';
import { skipReasoning } from '../../../src/platform/models/inline-reasoning.js';
import { BlobDamaged, Blobs, keyOf } from '../../../src/platform/store/blobs.js';
import { Workspaces } from '../../../src/platform/workspace/workspaces.js';
import { useCleanup, useOutside } from '../../support/hooks.js';
import { load } from '../../support/in-process.js';
import { answer, configFor, use } from '../../support/outside.js';
import { scratchDir } from '../../support/scratch.js';
import { Stepper } from '../../support/stepper.js';

const outside = useOutside();
const defer = useCleanup();
const FREE = { agent: 'free' };
const stepper = () => new Stepper(defer, configFor(outside));
const sweep = ({ services }: Stepper) => services.housekeeping.sweep(0, new AbortController().signal);
const BIG = '1234567890123456789';

describe('a number', () => {
  test.each([BIG, '9007199254740993', '1.123456789012345678', '12345678901234567.89', '1e999', '1e-999'])(
    '%s is refused',
    (number) => {
      expect(() => parseJson(`{"a":"\\"","n":${number}}`)).toThrow(`the number ${number} has more digits`);
    },
  );

  test.each([
    '9007199254740992',
    '1e21',
    '100000000000000000000000',
    '0.10000000000000001',
    '1.500000000000000000',
    '-0.0',
    `"${BIG}"`,
  ])('%s is taken', (number) => expect(parseJson(`[${number}]`)).toEqual([JSON.parse(number)]));

  test('that JavaScript wrote is always taken', () => {
    const numbers = fc.double({ noNaN: true, noDefaultInfinity: true });
    fc.assert(
      fc.property(numbers, (number) => parseJson(JSON.stringify(number)) === number),
      { seed: 1, numRuns: 2000 },
    );
  });

  test('in a result keeps its digits for a script or a pipeline', () => {
    expect(dataIn(`{"id":${BIG},"n":1}`)).toEqual({ id: BIG, n: 1 });
  });

  test('that an MCP library has rounded does not pass for exact', () => {
    const result = { content: [], structuredContent: { id: Number(BIG) } };
    expect(textOfResult(result, { showImage() {} })).toBe(
      '{"id":"[about 1.235e+18: too many digits to be read exactly]"}',
    );
  });

  test('in arguments is refused before anything is sent', async () => {
    const service = await stepper().open();
    const run = await service.complete(outside.task(use('pay', `{"n": ${BIG}}`), answer('ok')), FREE);
    expect((await service.steps(run))[1].result).toContain(`the number ${BIG} has more digits`);
    expect(outside.hits).toEqual([]);
  });

  test('in an answer is sent back with the cause', async () => {
    const service = await stepper().open();
    const task = outside.task(answer(`{"id": ${BIG}}`), answer(`{"id": "${BIG}"}`));
    const run = await service.complete(task, { output_schema: { type: 'object' } });
    expect(task.requests[1]!.userTexts.at(-1)).toContain('write it as a string');
    expect((await getRun(service.services.store, 'default', run)).output).toEqual({ id: BIG });
  });

  test('in the config is refused', async () => {
    await expect(load(defer, `tools:\n  pay: { bind: { account: ${BIG} } }`)).rejects.toThrow(
      `the number ${BIG}`,
    );
  });
});

describe('reasoning in a reply’s text', () => {
  const DRAFT = 'A draft:\n```json\n{"verdict":"refund"}\n```\nNo, too late.';

  test.each([
    ['between tags', `<think>${DRAFT}</think>\n`],
    ['whose opening tag the template wrote', `${DRAFT}\n</think>\n\n`],
    ['between Mistral’s tags', `[THINK]${DRAFT}[/THINK]`],
  ])('%s is not the answer', async (_, reasoning) => {
    const service = await stepper().open();
    const run = await service.complete(outside.task(answer(`${reasoning}{"verdict":"decline"}`)), {
      output_schema: { type: 'object' },
    });
    expect((await getRun(service.services.store, 'default', run)).output).toEqual({ verdict: 'decline' });
  });

  test.each(['Close it with `</think>` in the template.', 'Write:\n```\n<think>\nhm\n</think>\n\n```'])(
    'is not seen in an answer that only speaks of the tags: %j',
    async (text) => {
      const service = await stepper().open();
      const run = await service.complete(outside.task(answer(text)));
      expect((await getRun(service.services.store, 'default', run)).output).toBe(text);
    },
  );

  test.each([
    ['\n<think>a > b</think>\n\nYes, <b>so</b>.', 'Yes, <b>so</b>.'],
    ['<thing> is a tag', '<thing> is a tag'],
    ['[', '['],
  ])('is left out of the stream of %j, however that is cut', (text, spoken) => {
    for (const size of [1, 2, 5, 100]) {
      const pass = skipReasoning();
      const chunks = text.match(new RegExp(`[^]{1,${size}}`, 'g'))!;
      expect(chunks.map((chunk) => pass(chunk)).join('') + pass('', true)).toBe(spoken);
    }
  });
});

describe('a secret', () => {
  const SECRET = 'tok_live 9f8e*7d6c&5b4a_ZYXWVU';

  test('is redacted whole wherever a text is cut into parts', () => {
    const redact = redactor([SECRET]);
    const text = `a ${SECRET} b ${SECRET}${SECRET} c`;
    for (let at = 0; at <= text.length; at++)
      expect(redact(text, { to: at }) + redact(text, { from: at })).toBe(
        'a [redacted] b [redacted][redacted] c',
      );
  });

  test('is redacted across the slices of a long text', async () => {
    const text = `${SECRET}..`.repeat(40_000);
    expect(await redactInSlices(redactor([SECRET]), `.${text}`)).toBe(`.${'[redacted]..'.repeat(40_000)}`);
  });

  async function withVault(tools: string[]) {
    const service = stepper();
    Object.assign(service.config.agents.clerk, {
      tools,
      approval: { policy: 'strict' },
      network: { allow: [new URL(outside.url).host] },
    });
    await service.open();
    await service.services.vault.put(ROOT_CALLER, 'default', 'billing', SECRET);
    return service;
  }

  test('of the vault is not in a fetched page, nor across two of its pages', async () => {
    outside.tools.html = () => ({
      status: 200,
      headers: { 'content-type': 'text/html' },
      body: `<p>${SECRET.replace('&', '&#38;')}</p>`,
    });
    outside.tools.long = () => 'x'.repeat(19_990) + SECRET;
    const fetch = (name: string, page = 1) => ['web_fetch', { url: `${outside.url}/tool/${name}`, page }];
    const task = outside.task({ calls: [fetch('html'), fetch('long')] as any }, answer('ok'));
    await (await withVault(['web_fetch'])).complete(task);
    expect(task.requests[1]!.results).toEqual(['[redacted]', `${'x'.repeat(19_990)}[redacted]`]);
  });

  test('of the vault is not in an approval’s diff, nor in its event', async () => {
    const service = await withVault(['edit_file']);
    const edit = use('edit_file', { path: 'a.ini', old_text: 'old', new_text: 'new' });
    const run = await service.submit(outside.task(edit), { files: { 'a.ini': `k = ${SECRET}\nv = old\n` } });
    const [{ diff }] = await service.advance(run);
    expect(diff).toContain(' k = [redacted]\n-v = old\n+v = new');
    const { db } = service.services.store;
    expect(
      JSON.stringify(await listEvents(db, await findRun(db, 'default', run), { limit: 100, cursor: 0 })),
    ).not.toContain('ZYXWVU');
  });
});

describe('a blob that has changed on disk', () => {
  async function damaged(bytes: Buffer) {
    const dir = scratchDir(defer);
    const blobs = new Blobs(dir);
    const { hash } = await blobs.write((batch) => batch.add(bytes));
    writeFileSync(join(dir, keyOf(hash)), Buffer.concat([Buffer.from('!'), bytes.subarray(1)]));
    return { blobs, hash };
  }

  test('cannot be read', async () => {
    const { blobs, hash } = await damaged(Buffer.from('amount,1000'));
    await expect(blobs.read(hash)).rejects.toThrow(BlobDamaged);
  });

  test('is never streamed to its end', async () => {
    const { blobs, hash } = await damaged(Buffer.alloc(300_000));
    let size = 0;
    await expect(blobs.stream(hash).forEach((chunk) => void (size += chunk.length))).rejects.toThrow(
      BlobDamaged,
    );
    expect(size).toBeLessThan(300_000);
  });

  test('is repaired when the same bytes are stored again', async () => {
    const bytes = Buffer.from('amount,1000');
    const { blobs, hash } = await damaged(bytes);
    await blobs.write((batch) => batch.add(bytes));
    expect(await blobs.read(hash)).toEqual(bytes);
  });
});

test('a result of megabytes is kept whole, outside the database, through housekeeping', async () => {
  const body = Array.from({ length: 300_000 }, (_, n) => `é${n},`).join('');
  outside.tools.look = () => body;
  const service = stepper();
  service.config.housekeeping = { grace: '1ms' };
  await service.open();
  const run = await service.complete(outside.task(use('look'), answer('ok')));
  for (const _ of [1, 2]) await sweep(service);
  expect((await getWholeResult(service.services.store, 'default', run, 2)) === body).toBe(true);
  expect((await service.steps(run))[1]).toMatchObject({
    result_cut: true,
    result: expect.stringMatching(/^é0,[^]{11000,12000}é299999,$/),
  });
  expect(statSync(join(service.dir, 'perdure.db')).size).toBeLessThan(1_000_000);
});

test('after housekeeping, no text of a deleted thread is in the database’s files', async () => {
  const service = await stepper().open();
  const markOf = (n: number) => `mark${createHash('sha256').update(String(n)).digest('hex').slice(0, 16)}`;
  const runs = [];
  for (let n = 0; n < 40; n++) {
    const text = `${markOf(n)} `.repeat(1 + ((n * 37) % 300));
    outside.tools.look = () => text;
    const task = outside.task(use('look', { memo: markOf(n) }), answer(markOf(n)));
    runs.push(await service.complete(task, { input: `${task.input} ${text}`, context: { mark: markOf(n) } }));
  }
  const isDeleted = (n: number) => n % 3 !== 0;
  for (const [n, run] of runs.entries())
    if (isDeleted(n))
      await deleteThread(
        service.services.store,
        service.services.get(Workspaces),
        ROOT_CALLER,
        (await findRun(service.services.store.db, 'default', run)).thread_id,
      );
  await sweep(service);
  const files = readdirSync(service.dir).filter((name) => name.startsWith('perdure.db'));
  const stored = Buffer.concat(files.map((name) => readFileSync(join(service.dir, name))));
  expect(runs.map((_, n) => !stored.includes(markOf(n)))).toEqual(runs.map((_, n) => isDeleted(n)));
});
