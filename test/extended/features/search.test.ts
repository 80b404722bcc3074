import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { RunQuery } from '../../../src/domain/run.js';
import { deleteThread } from '../../../src/kernel/threads/delete.js';
import { ROOT_CALLER } from '../../../src/kernel/tenants/keys.js';
import { findRunIds } from '../../../src/kernel/views/filter.js';
import { getRun, listRuns } from '../../../src/kernel/views/runs.js';
import { indexWords } from '../../../src/kernel/journal/words.js';
import { Workspaces } from '../../../src/platform/workspace/workspaces.js';
import { describeEachDatabase } from '../../support/databases.js';
import { useCleanup, useOutside } from '../../support/hooks.js';
import { answer, configFor } from '../../support/outside.js';
import { Stepper } from '../../support/stepper.js';

const outside = useOutside();
const defer = useCleanup(afterAll);

describeEachDatabase((database) => {
  let service: Stepper;
  beforeAll(async () => {
    service = await new Stepper(defer, configFor(outside)).open(database);
  });
  const submit = (input: string, fields = {}, caller = ROOT_CALLER) =>
    service.submit(outside.taskFor(input, answer('ok')), fields, caller);
  const find = async (filter: object, tenant = 'default') =>
    (await listRuns(service.services.store, tenant, RunQuery.parse(filter))).data.map(({ id }) => id);
  // A new word at each use, so that tests share a database and find only their own runs.
  let words = 0;
  const newWord = () => `word${++words}`;

  describe('a search', () => {
    test('finds a word far into a long task, as soon as the run is stored', async () => {
      const run = await submit(`${'Some filler. '.repeat(5000)}The lighthouse is dark.`);
      expect(await find({ q: 'lighthouse' })).toEqual([run]);
    });

    test('needs every word, be it in the task or in the answer', async () => {
      const run = await service.complete(outside.taskFor('Count the herons', answer('Seven, by the weir.')));
      await submit('Count the herons again');
      expect(await find({ q: 'weir herons' })).toEqual([run]);
    });

    test('finds the answer of a run whose task was indexed while it ran', async () => {
      const run = await service.submit(outside.taskFor('Name a cheese', answer('Stilton')));
      expect(await find({ q: 'stilton' })).toEqual([]);
      await service.advance(run);
      expect(await find({ q: 'stilton cheese' })).toEqual([run]);
    });

    test('finds the values of a structured answer', async () => {
      const task = outside.taskFor('Sort it', answer('{"notes":["first\\nplinth"],"total":90210}'));
      const run = await service.complete(task, { output_schema: { type: 'object' } });
      expect(await find({ q: 'plinth 90210' })).toEqual([run]);
    });

    test('finds a replay by the task of its original', async () => {
      const run = await service.complete(outside.taskFor('Polish the sextant', answer('ok')));
      const replay = await service.replay(run);
      expect(await find({ q: 'sextant' })).toEqual([replay, run]);
    });

    test.each([
      ['other letter case', 'Call ZEBULON', 'zebulon'],
      ['missing accents', 'Order a crème brûlée', 'CREME brulee'],
      ['accents as separate marks', 'Write to Zoë', 'Zoe\u0308'],
      ['another form of a word', 'The parcels were weighed', 'parcel weighing'],
      ['Chinese', '请为客户办理退款手续', '退款'],
      ['Japanese', '東京の倉庫を確認してください', '倉庫'],
      ['Korean with a particle', '고객에게 환불을 해주세요', '환불'],
      ['an address', 'Mail ada.k@example.org today', 'ada.k@example.org'],
      ['quotes and operators', 'Mend the gazebo', '"gazebo* -(mend:^\' & | ! \\ %_'],
      ['a NUL and half an emoji', 'Oil the\u0000 hinge \ud83d', 'hinge\u0000\ud83d'],
      ['only a common word', 'Whom should we ask?', 'should'],
    ])('takes %s', async (_what, input, q) => {
      const run = await submit(input);
      expect(await find({ q })).toEqual([run]);
    });

    test('takes OR and NOT as words to find', async () => {
      await submit('Feed the alpaca');
      expect(await find({ q: 'alpaca OR llama' })).toEqual([]);
      expect(await find({ q: 'alpaca NOT llama' })).toEqual([]);
    });

    test('with no word in it finds nothing, and not everything', async () => {
      await submit('Anything * at % all');
      expect(await find({ q: '* % "' })).toEqual([]);
    });

    test('does not find another tenant’s runs', async () => {
      const theirs = await submit('Guard the quince', {}, { ...ROOT_CALLER, tenant: 'other' });
      expect(await find({ q: 'quince' })).toEqual([]);
      expect(await find({ q: 'quince' }, 'other')).toEqual([theirs]);
    });

    test('finds nothing of a deleted thread, whose words leave the database', async () => {
      const { store, get } = service.services;
      const run = await service.complete(outside.taskFor('About xylocarp', answer('ok')));
      await indexWords(store, {});
      await deleteThread(
        store,
        get(Workspaces),
        ROOT_CALLER,
        (await getRun(store, 'default', run)).thread_id,
      );
      await store.purge();
      expect(await store.search.matchRuns(['xylocarp'], 9)).toEqual([]);
      const files = readdirSync(service.dir).filter((name) => name.startsWith('perdure.db'));
      expect(files.filter((name) => readFileSync(join(service.dir, name)).includes('ylocarp'))).toEqual([]);
    });

    test('finds each run once when several processes index at the same time', async () => {
      const word = newWord();
      const runs = [await submit(`${word} a`), await submit(`${word} b`)];
      await Promise.all([1, 2, 3].map(() => indexWords(service.services.store, {})));
      expect(await find({ q: word })).toEqual(runs.toReversed());
    });
  });

  describe('among more runs than a search looks at one by one', () => {
    const runs: string[] = [];
    const every = (nth: number) => runs.filter((_, at) => at % nth === 0);
    beforeAll(async () => {
      for (let at = 0; at < 260; at += 1) {
        const input = `crowd ${at % 50 === 0 ? 'Sōlo 稀有' : ''} ${at < 6 ? 'early' : ''}`;
        runs.push(await submit(input, { metadata: { half: at % 100 === 0 } }));
      }
    });
    async function walk(filter: object, order: 'asc' | 'desc', limit: number): Promise<string[]> {
      const found: string[] = [];
      for (;;) {
        const page = await findRunIds(service.services.store, 'default', filter, {
          order,
          limit,
          cursor: found.at(-1),
        });
        found.push(...page);
        if (page.length < limit) return found;
      }
    }

    test('the pages of a rare word hold each of its runs once, newest first', async () => {
      expect(await walk({ q: 'solo 稀有' }, 'desc', 4)).toEqual(every(50).toReversed());
      expect(await walk({ q: 'solo 稀有' }, 'desc', 50)).toEqual(every(50).toReversed());
    });

    test('they can be walked oldest first', async () => {
      expect(await walk({ q: 'solo' }, 'asc', 50)).toEqual(every(50));
    });

    test('the pages of a common word hold each of its runs once', async () => {
      expect(await walk({ q: 'crowd' }, 'desc', 70)).toEqual(runs.toReversed());
    });

    test('a word that only old runs have is found', async () => {
      expect(await walk({ q: 'early crowd' }, 'desc', 4)).toEqual(runs.slice(0, 6).toReversed());
    });

    test('other filters still hold', async () => {
      expect(await walk({ q: 'solo', metadata: { half: 'true' } }, 'desc', 50)).toEqual(
        every(100).toReversed(),
      );
      const { created_at } = await getRun(service.services.store, 'default', runs[25]!);
      expect(await walk({ q: 'solo', created_after: created_at }, 'desc', 50)).toEqual(
        every(50).slice(1).toReversed(),
      );
    });
  });

  describe('an agent of the config', () => {
    const versionOf = async (run: string) =>
      (await getRun(service.services.store, 'default', run)).agent_version;

    test('has one version, whatever a request overrides and however often the config is loaded', async () => {
      const plain = await submit(newWord());
      await service.reload();
      const overridden = await submit(newWord(), { instructions: 'Hurry.', tools: ['look'] });
      expect(await versionOf(plain)).toMatch(/^[0-9a-f]{12}$/);
      expect(await versionOf(overridden)).toBe(await versionOf(plain));
    });

    test.each([
      ['its instructions', (config: any) => (config.agents.clerk.instructions += ' Be brief.')],
      ['one of its tools', (config: any) => (config.tools.look.url += '?v=2')],
      ['its model', (config: any) => (config.models.small.id = 'small-2')],
    ])('has a new version after an edit of %s, by which its runs are found', async (_what, edit) => {
      await submit(newWord());
      edit(service.config);
      await service.reload();
      const run = await submit(newWord());
      expect(await find({ agent_version: await versionOf(run) })).toEqual([run]);
    });
  });
});
