import { cutMiddle } from '../../domain/text.js';
import { definitionOf } from '../../runs/definitions.js';
import { contextOf } from '../../runs/read/runs.js';
import type { Foundation } from '../../runs/services.js';
import type { RunChange } from '../../store/run-change.js';
import { unpack } from '../../store/stored.js';
import type { Db, RunRow } from '../../store/tables.js';
import { inputsOf } from '../../threads/read.js';
import { chunksOf } from '../chunks.js';
import { type Space, addEntries, redactorOf } from '../entries.js';
import { type Owner, ownerOf } from '../scope.js';
import type { Source } from './source.js';

const MAX_SIDE_CHARS = 10_000;
const RUNS_PER_READ = 50;

/** What was asked and answered in completed runs. Tool calls and their results are left out. */
export class Threads implements Source {
  constructor(private readonly services: Foundation) {}

  spacesOf({ tenant, scope, memory }: Owner): Space[] {
    return memory.threads ? [{ tenant, source: 'thread', scope }] : [];
  }

  /** In the transaction that ends the run, so that no crash can lose it. */
  async enqueue({ db, run }: RunChange): Promise<void> {
    // A sub-agent's task is no conversation that anyone had.
    if (
      run.status === 'completed' &&
      run.parent_run_id === null &&
      (await definitionOf(db, run)).memory?.threads
    )
      await db.insertInto('memory_backlog').values({ run_id: run.id }).execute();
  }

  async sync(signal: AbortSignal): Promise<void> {
    const { store, log } = this.services;
    for (let after = ''; !signal.aborted;) {
      const runs = await store.db
        .selectFrom('memory_backlog')
        .innerJoin('runs', 'runs.id', 'run_id')
        .selectAll('runs')
        .where('run_id', '>', after)
        .orderBy('run_id')
        .limit(RUNS_PER_READ)
        .execute();
      if (runs.length === 0) return;
      for (const run of runs) {
        await this.#index(run).catch((error: unknown) =>
          log.warn({ err: error, run_id: run.id }, 'could not index a run; it will be tried again'),
        );
        after = run.id;
      }
    }
  }

  async #index(run: RunRow): Promise<void> {
    const { store } = this.services;
    const owner = ownerOf(run.tenant, await definitionOf(store.db, run), await contextOf(store.db, run.id));
    const redact = await redactorOf(this.services, run.tenant);
    const [asked, answered] = (await exchangeOf(store.db, run)).map((side) =>
      cutMiddle(redact(side), MAX_SIDE_CHARS),
    );
    const origin = { ref: run.thread_id, run_id: run.id, updated_at: run.updated_at };
    const entries = chunksOf(`User: ${asked}\nAgent: ${answered}`).map((text) => ({ ...origin, text }));
    await store.changeRun(run.id, async ({ db }) => {
      // Whoever takes the row does the work.
      const taken = await db.deleteFrom('memory_backlog').where('run_id', '=', run.id).executeTakeFirst();
      if (taken.numDeletedRows > 0)
        for (const space of this.spacesOf(owner)) await addEntries(db, space, entries);
    });
  }
}

async function exchangeOf(db: Db, run: RunRow): Promise<[asked: string, answered: string]> {
  const inputs = await inputsOf(db, run.id);
  const answer = await db
    .selectFrom('steps')
    .select('reply')
    .where('run_id', '=', run.id)
    .where('step', '=', run.answer_step)
    .executeTakeFirst();
  return [inputs.join('\n'), unpack(answer?.reply ?? null)?.text ?? ''];
}
