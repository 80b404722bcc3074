// To save a folder of today's version beside the older ones: PERDURE_SAVE_FOLDER=<label> npm run test:extended -- upgrade
import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { parse } from 'yaml';
import { verifyRecording } from '../../src/app/verify-recording.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { describeWithSandbox } from '../support/needs.js';
import { hideMachine, openFolder, saveFolder } from '../support/saved-folder.js';
import {
  LEDGER,
  NOTE,
  SAVED,
  SECRET,
  type Saved,
  finish,
  makeRuns,
  playModel,
  prepare,
  viewOf,
} from '../support/saved-runs.js';
import { Service } from '../support/service.js';

const FOLDER = 'test/saved';
const label = process.env.PERDURE_SAVE_FOLDER;
const files = new Set([...readdirSync(FOLDER), ...(label ? [`${label}.tar.br`] : [])]);

const outside = useOutside();
const defer = useCleanup();
beforeAll(() => playModel(outside));

describeWithSandbox('an upgrade', () => {
  if (label)
    test(`saves ${label}`, async () => {
      const service = new Service(defer);
      prepare(service, outside);
      hideMachine(service);
      service.write(SAVED, JSON.stringify(await makeRuns(await service.start())));
      expect(await service.kill('SIGTERM')).toBe(0);
      await saveFolder(service.dir, join(FOLDER, `${label}.tar.br`));
    }, 600_000);

  test.each([...files])(
    'from %s keeps the finished runs whole, and finishes the parked ones',
    async (file) => {
      const service = new Service(defer);
      await openFolder(join(FOLDER, file), service.dir);
      const read = (name: string) => readFileSync(join(service.dir, name), 'utf8');
      const { key, schedules, finished, parked }: Saved = JSON.parse(read(SAVED));
      const before = read(LEDGER);
      service.config = parse(read('perdure.yaml'));
      service.config.providers.mock.base_url = `${outside.url}/v1`;
      service.config.housekeeping = { grace: '1ms' };
      await service.start();
      // Today's collector must know every blob that the old rows use.
      for (const _ of [1, 2]) await service.sweep();

      // A later version may add fields.
      for (const run of finished) expect(await viewOf(service, run)).toMatchObject(run.view);
      expect(await service.get('/v1/schedules')).toMatchObject(schedules);
      await service.get('/v1/runs', { authorization: `Bearer ${key}` });
      expect(
        JSON.stringify(await service.post('/v1/memory/search', { agent: 'react', query: 'painting' })),
      ).toContain(NOTE);

      const { data: waiting } = await service.get('/v1/approvals?status=pending');
      expect(waiting).not.toEqual([]);
      for (const approval of waiting) {
        const { agent, root_run_id } = await service.get(`/v1/runs/${approval.run_id}`);
        const { task } = await service.get(`/v1/runs/${root_run_id}`);
        expect(approval).toMatchObject({ agent, task, why: expect.stringMatching(/./), may_decide: true });
      }

      await Promise.all(parked.map((run) => finish(service, run)));
      for (const run of parked)
        expect([run.agent, (await viewOf(service, run)).files]).toEqual([
          run.agent,
          { 'given.txt': 'given', ...(run.payments > 0 && { 'made.txt': 'made' }) },
        ]);
      const calls = read(LEDGER).slice(before.length).split('\n').slice(0, -1);
      const payments = parked.reduce((sum, run) => sum + run.payments, 0);
      expect(calls).toEqual(Array(payments).fill(expect.stringMatching(`^pay \\S+ ${SECRET}$`)));
      expect(new Set(calls).size).toBe(payments);

      // Begun by the old version and ended by today's, a run of each strategy is still a regression test.
      for (const { id, agent } of parked) {
        const recording = await service.get(`/v1/runs/${id}/export`);
        const { difference } = await verifyRecording(recording, {
          config: join(service.dir, 'perdure.yaml'),
        });
        expect([agent, difference]).toEqual([agent, null]);
      }
      expect(read(LEDGER).slice(before.length).split('\n')).toHaveLength(payments + 1);
    },
  );
});
