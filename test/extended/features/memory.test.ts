import { randomUUID } from 'node:crypto';
import { mkdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import pg from 'pg';
import { pino } from 'pino';
import { newId } from '../../../src/domain/scalars.js';
import { CHUNK_CHARS, chunksOf } from '../../../src/features/memory/chunks.js';
import { describeBriefly } from '../../../src/features/memory/describe.js';
import { addEntries } from '../../../src/features/memory/entries.js';
import { memory } from '../../../src/features/memory/feature.js';
import { Memory } from '../../../src/features/memory/memory.js';
import { ownerOf } from '../../../src/features/memory/scope.js';
import { Documents } from '../../../src/features/memory/sources/documents.js';
import { Threads } from '../../../src/features/memory/sources/threads.js';
import { Vectors } from '../../../src/features/memory/vectors.js';
import { Remote } from '../../../src/features/remote/remote.js';
import { meterOfTenant } from '../../../src/kernel/money/meter.js';
import {
  type Database,
  administer,
  createDatabase,
  describeEachDatabase,
  describeWithPostgres,
} from '../../support/databases.js';
import { USD_A_TEXT, startEmbeddings } from '../../support/embeddings.js';
import { scratchDir, useCleanup } from '../../support/hooks.js';
import { load, wire } from '../../support/in-process.js';
import { describeUnless } from '../../support/needs.js';
import { PICTURE, pdfOf, writing } from '../../support/pdfs.js';
import { until } from '../../support/until.js';

const defer = useCleanup();
const model = 'demo/scripted';
const AGENTS = { clerk: { model, tools: ['remember'] }, plain: { model } };

async function lackOfPgvector(): Promise<string | undefined> {
  const url = process.env.PERDURE_TEST_DATABASE_URL;
  if (!url) return undefined;
  const client = new pg.Client(url);
  await client.connect();
  const found = await client
    .query("select from pg_available_extensions where name = 'vector'")
    .finally(() => client.end());
  return found.rowCount ? undefined : 'the PostgreSQL server has no pgvector';
}
const pgvectorLack = await lackOfPgvector();

async function open(database: Database, extra: any = {}, url?: string) {
  const config = { agents: AGENTS, ...extra, memory: { index_every: '50ms', ...extra.memory } };
  const live = { current: await load(defer, config) };
  const logged: string[] = [];
  const log = pino({}, { write: (line) => void logged.push(line) });
  const env = { DATABASE_URL: url ?? (await createDatabase(database, defer)) };
  const services = await wire(defer, live, scratchDir(defer), env, log);
  const payer = (tenant: string) => ({
    tenant,
    runId: 'run_x',
    meter: meterOfTenant(services.store, services.live, tenant, 'test'),
  });
  const freeze = async (agent = 'clerk', context = {}) =>
    (await services.freezer.freeze({ tenant: 'default', agent, context, overrides: {} })).definition;
  const recall = async (query: string, tenant = 'default') =>
    services.memory.recall(ownerOf({ tenant }, await freeze(), {}), { query, limit: 5, ...payer(tenant) });
  const count = async (table: 'memory_entries' | 'memory_vectors') =>
    (await services.store.db.selectFrom(table).select('seq').execute()).length;
  return {
    services,
    logged,
    freeze,
    recall,
    payer,
    count,
    reload: async (change: object) => (live.current = await load(defer, { ...config, ...change })),
    add: (text: string, tenant = 'default') =>
      services.memory.notes.add(payer(tenant), { id: newId('mem'), scope: 'agent:clerk', text }),
    find: async (query: string, tenant?: string) => (await recall(query, tenant)).map(({ text }) => text),
    spent: async () =>
      (await services.store.db.selectFrom('usage').select('nanos').execute()).reduce(
        (sum, row) => sum + row.nanos,
        0,
      ) / 1e9,
    worker() {
      const { store, vault } = services;
      const threads = new Threads(store, live, vault, log);
      const documents = new Documents(store, live, vault, services.get(Remote), log);
      const worker = new Memory(
        store,
        live,
        vault,
        services.memory.notes,
        threads,
        new Vectors(store, live, log),
        documents,
      );
      defer(() => worker.onApplicationShutdown());
      for (const chore of worker.chores) chore.start(log);
    },
  };
}

async function openWithVectors(database: Database, extra: object = {}, url?: string) {
  const fake = await startEmbeddings(defer);
  const { providers, models } = fake;
  return {
    fake,
    ...(await open(database, { providers, models, memory: { embedding: 'first' }, ...extra }, url)),
  };
}

describeEachDatabase((database) => {
  test('search text in any script, or with operators, is just text', async () => {
    const { add, find } = await open(database);
    const notes = {
      北京: '客户的办公室在北京市朝阳区',
      猫: '她养了一只猫',
      コーヒー: '田中さんは毎朝コーヒーを飲みます',
      กาแฟ: 'ลูกค้าชอบดื่มกาแฟทุกเช้า',
      서울: '본사는 서울에 있습니다',
      МОСКВА: 'Город Москва',
      مُحَمَّد: 'اسمه محمد',
      हिन्दी: 'वह हिन्दी बोलती है',
      'zurich CAFE': 'Das Café in Zürich',
      'Who approved the invoices?': 'Dana approves each invoice',
      'broken\0\ud800': 'a \0 and a broken \udc00 pair',
      '"NEAR(x* OR -y) AND title:^\' & !z <-> \\': 'near miss',
    };
    for (const text of Object.values(notes)) await add(text);
    await add('?!');
    for (const [query, text] of Object.entries(notes))
      expect([query, await find(query)]).toEqual([query, [text]]);
    for (const query of ['"', '*', ' ', 'the', '\0', '😀', 'x'.repeat(2000)])
      expect(await find(query)).toEqual([]);
    await fc.assert(
      fc.asyncProperty(fc.string({ unit: 'binary' }), async (text) => {
        await add(`needle ${text}`);
        await find(text);
      }),
      { numRuns: 20, seed: 1 },
    );
  });

  test('a note is found by common words together, among many that have only one', async () => {
    const { services, find } = await open(database);
    const crowd = Array.from({ length: 900 }, (_, n) => `${['invoice', 'customer', 'berlin'][n % 3]} n${n}`);
    const texts = [...crowd, 'customer invoice from Berlin', ...crowd];
    const space = { tenant: 'default', source: 'note', scope: 'agent:clerk' } as const;
    await addEntries(
      services.store.db,
      space,
      texts.map((text) => ({ ref: 'x', text })),
    );
    expect((await find('the invoice of our customer in Berlin'))[0]).toBe('customer invoice from Berlin');
    expect(await find('n17')).toEqual(['berlin n17']);
  });

  test('remember applies once across attempts, is redacted, and reaches no scope but its own', async () => {
    const { services, freeze, count, add, find } = await open(database);
    const definition = await freeze();
    definition.memory!.shared = ['billing'];
    const call = (name: string, args: object, idempotencyKey = 'k', tenant = 'default') =>
      memory
        .tools!.find((tool) => tool.name === name)!
        .run(
          args,
          {
            idempotencyKey,
            context: {},
            runId: 'run_x',
            step: 2,
            origin: { run: { tenant, subject: null }, tenant, definition },
          } as any,
          services.memory,
        );
    const note = { text: 'deploy with DB_PASSWORD=hunter2222' };
    expect(new Set(await Promise.all([call('remember', note), call('remember', note)])).size).toBe(1);
    expect(await find('deploy')).toEqual(['deploy with DB_PASSWORD=[redacted]']);
    expect(await count('memory_entries')).toBe(1);

    await expect(call('remember', { text: 'x', shared: 'other' }, 'k2')).rejects.toThrow(
      'no space named "other"',
    );
    await call('remember', { text: 'refunds take a week', shared: 'billing' }, 'k3');
    expect(await call('recall', { query: 'refund', limit: 5 })).toContain('a week');
    expect(await find('refund')).toEqual([]);

    const { id } = await add('theirs', 'acme');
    expect(await call('forget', { id })).toContain('has no note');
    expect(await call('forget', { id }, 'k', 'acme')).toContain('Forgot');
    expect(await find('theirs', 'acme')).toEqual([]);
  });

  test('a PDF is indexed by its pages, and the log tells of those that are scanned', async () => {
    const folder = scratchDir(defer);
    writeFileSync(
      join(folder, 'Rules.PDF'),
      pdfOf([writing('Cover'), PICTURE, writing('# 4 Moorings cost 12 EUR')]),
    );
    const { worker, find, count, logged } = await open(database, {
      memory: { documents: { handbook: folder } },
      agents: { clerk: { model, memory: { documents: ['handbook'] } } },
    });
    worker();
    await until('the index', async () => (await count('memory_entries')) === 2);
    expect(await find('mooring')).toEqual(['Page 3\n# 4 Moorings cost 12 EUR']);
    expect(logged.join()).toContain('handbook/Rules.PDF is indexed in part: 1 of its 3 pages');
  });

  test('two workers index a folder once, and follow its changes', async () => {
    const [folder, elsewhere] = [scratchDir(defer), scratchDir(defer)];
    const write = (name: string, content: string | Buffer) => writeFileSync(join(folder, name), content);
    mkdirSync(join(folder, 'hr'));
    write('hr/leave.md', '# Leave\r\n## Holidays\r\nStaff get 25 days.\r\n## Sickness\r\nCall your manager.');
    write('marked.TXT', '\ufeffParking is free');
    write('new.txt', 'The café opens at nine');
    write('old.txt', Buffer.from('The café opens at ten', 'latin1'));
    write('staff.json', String.raw`{"city": "\u5317\u4eac"}`);
    write('scan.pdf', pdfOf([PICTURE]));
    write('.draft.md', 'holidays');
    writeFileSync(join(elsewhere, 'private.md'), 'holidays');
    symlinkSync(join(elsewhere, 'private.md'), join(folder, 'link.md'));
    const { worker, recall, find, count, logged } = await open(database, {
      memory: { documents: { handbook: folder } },
      agents: { clerk: { model, memory: { documents: ['handbook'] } } },
    });
    worker();
    worker();
    await until('the index', async () => (await count('memory_entries')) === 5);
    expect(await recall('holiday', 'acme')).toMatchObject([
      { source: 'document', ref: 'handbook/hr/leave.md', text: 'Leave > Holidays\nStaff get 25 days.' },
    ]);
    expect([await find('parking'), await find('cafe'), await find('北京')]).toEqual([
      ['Parking is free'],
      ['The café opens at nine'],
      ['{"city": "北京"}'],
    ]);
    await until('a word on the PDF', () =>
      logged.join().includes('handbook/scan.pdf is not indexed: it has only pictures'),
    );
    await until('a word on the encoding', () =>
      /old\.txt is not indexed.*not valid UTF-8/.test(logged.join('\n')),
    );

    write('hr/leave.md', '# Leave\n## Holidays\nStaff get 30 days.');
    rmSync(join(folder, 'marked.TXT'));
    await until(
      'the change',
      async () => (await find('holiday sickness parking')).join() === 'Leave > Holidays\nStaff get 30 days.',
    );
  });

  describeUnless(database === 'PostgreSQL' ? pgvectorLack : undefined, 'with an embedding model', () => {
    test('meaning and words are fused, within the tenant, and each call is charged', async () => {
      const { add, find, spent, fake } = await openWithVectors(database);
      await add('Ann drives a red car');
      await add('Ann has a dog');
      await add('Their car is blue', 'acme');
      expect(await find('automobile')).toEqual(['Ann drives a red car']);
      expect(await find('Ann’s puppy')).toEqual(['Ann has a dog', 'Ann drives a red car']);
      expect(fake.texts).toHaveLength(5);
      expect(await spent()).toBeCloseTo(5 * USD_A_TEXT, 9);
    });

    test('while the model refuses, words still answer; vectors come later, once, past a text that it never takes', async () => {
      const { add, find, spent, fake, worker, count } = await openWithVectors(database);
      fake.refuses = /./;
      for (const text of ['poison', 'a red car', 'a dog']) await add(text);
      expect([await find('red'), await find('automobile'), await spent()]).toEqual([['a red car'], [], 0]);
      fake.refuses = /poison/;
      worker();
      worker();
      await until('the vectors', async () => (await count('memory_vectors')) === 2);
      expect(fake.texts.sort()).toEqual(['a dog', 'a red car']);
      expect(await find('automobile')).toEqual(['a red car']);
    });

    test('a tenant’s quota holds, and holds up no other tenant', async () => {
      const quotas = { default: { usd_per_day: 0.004 } };
      const { add, find, spent, fake, worker, count, reload } = await openWithVectors(database, { quotas });
      await Promise.all(Array.from({ length: 8 }, (_, n) => add(`car ${n}`)));
      expect(await spent()).toBeLessThanOrEqual(0.004);
      expect(await find('car')).toHaveLength(5);
      fake.refuses = /dog/;
      await add('a dog', 'acme');
      fake.refuses = undefined;
      worker();
      await until('the other tenant’s vector', () => fake.texts.includes('a dog'));
      expect(fake.texts.length).toBeLessThanOrEqual(5);
      await reload({ quotas: {} });
      await until('the rest', async () => (await count('memory_vectors')) === 9);
    });

    test('the vectors of two models are never compared', async () => {
      const { add, find, reload, worker } = await openWithVectors(database);
      await add('a red car');
      await reload({ memory: { embedding: 'second', index_every: '50ms' } });
      await add('an invoice');
      expect(await find('bill')).toEqual(['an invoice']);
      worker();
      expect(await until('new vectors', async () => (await find('automobile'))[0])).toBe('a red car');
    });
  });
});

describeWithPostgres('as a role that cannot create pgvector', () => {
  test('it says so, pays for nothing, and finds by words', async () => {
    const role = `perdure_test_${randomUUID().slice(0, 8)}`;
    await administer(`create role ${role} login password 'test'`);
    defer(() => administer(`drop role ${role}`));
    const url = new URL((await createDatabase('PostgreSQL', defer))!);
    await administer(`alter database ${url.pathname.slice(1)} owner to ${role}`);
    const { href } = Object.assign(url, { username: role, password: 'test' });
    const { add, find, fake, logged, worker } = await openWithVectors('PostgreSQL', {}, href);
    worker();
    await until('the warning', () => logged.join().includes('CREATE EXTENSION vector'));
    await add('a red car');
    expect([await find('red'), fake.texts]).toEqual([['a red car'], []]);
  });
});

test('an agent has memory only if it asks, and a caller’s key must be given', async () => {
  const helper = { model, memory: { scope: '${context.user.id}' } };
  const { freeze } = await open('SQLite', { agents: { ...AGENTS, helper } });
  expect((await freeze('plain')).memory).toBeUndefined();
  const { memory, tools } = await freeze();
  expect(memory).toMatchObject({ scope: 'user', recalls_automatically: true, threads: false });
  expect(Object.keys(tools[0]!.parameters.properties!)).toEqual(['text']);
  for (const id of [undefined, null, '', {}, 2 ** 60, 'x'.repeat(300)])
    await expect(freeze('helper', { user: { id } })).rejects.toThrow('context.user.id: ');
  expect(await freeze('helper', { user: { id: 7 } })).toEqual(
    await freeze('helper', { user: { id: 'ann' } }),
  );
});

test.each([
  [{ memory: { embedding: 'nope' } }, 'memory.embedding: no model named "nope"'],
  [{ memory: { embedding: 'anthropic/x' } }, 'does not serve'],
  [{ memory: { documents: { a: './nope' } } }, 'memory.documents.a: there is no folder'],
  [{ agents: { a: { model, memory: { documents: ['b'] } } } }, 'no folder named "b"'],
  [{ agents: { a: { model, memory: { scope: 'user_id' } } } }, 'expected "user", "agent", or a key'],
])('a bad setting is named: %j', async (config, message) => {
  await expect(load(defer, config)).rejects.toThrow(message);
});

test('chunks lose no text, and split no character', () => {
  const piece = fc.constantFrom('word ', '😀'.repeat(300), '\n\n', '句子。', 'x'.repeat(701), '\r\n');
  fc.assert(
    fc.property(fc.array(piece, { maxLength: 30 }), (pieces) => {
      const chunks = chunksOf(pieces.join(''));
      expect(chunks.join('').replace(/\s/g, '')).toBe(pieces.join('').replace(/\s/g, ''));
      expect(chunks.every((chunk) => chunk.isWellFormed() && chunk.length <= CHUNK_CHARS)).toBe(true);
    }),
  );
});

test('a heading with nothing under it is still indexed', () => {
  expect(chunksOf('# Ask Dana first\n# Limits\n## Daily\nmax: 5\n## Weekly')).toEqual([
    'Ask Dana first',
    'Limits > Daily\nmax: 5',
    'Limits > Weekly',
  ]);
});

test('a line of status is one short line, and shows the part that matched', () => {
  const text = `${'filler\n'.repeat(100)}The vault\u2028code is blue.\nMode: build-unsafe ${'filler '.repeat(100)}`;
  const line = describeBriefly({ source: 'document', ref: 'a/b: c\n.md', text, updated_at: '' }, 'vault');
  expect(line).toMatch(/^Recalled document .{1,600}$/);
  expect(JSON.parse(line.slice(line.indexOf(': ') + 2))).toContain('code is blue');
});
