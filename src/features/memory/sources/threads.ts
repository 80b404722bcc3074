import { Injectable } from '@nestjs/common';
import { cutMiddle } from '../../../domain/text.js';
import { LiveConfig, Vault, contextOf, definitionOf, findStep, inputsOf } from '../../../kernel/index.js';
import { Log } from '../../../platform/service/log.js';
import { type RunChange, Store } from '../../../platform/store/store.js';
import { type Db, type RunRow, unpack } from '../../../platform/store/tables.js';
import { chunksOf } from '../chunks.js';
import { type Space, addEntries, redactorOf } from '../entries.js';
import { type Owner, type Source, ownerOf } from '../scope.js';

const MAX_SIDE_CHARS = 10_000;
const RUNS_PER_READ = 50;

/** What was asked and answered in completed runs. Tool calls and their results are left out. */
@Injectable()
export class Threads implements Source {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly vault: Vault,
    private readonly log: Log,
  ) {}

  spacesOf({ tenant, scope, memory }: Owner): Space[] {
    return memory.threads ? [{ tenant, source: 'thread', scope }] : [];
  }

  /** Queues the run for indexing in the transaction that ends it, so that no crash can lose it. */
  async enqueue({ db, run }: RunChange): Promise<void> {
    // A sub-agent's task is no conversation that anyone had, and nor is a rehearsal.
    if (run.status !== 'completed' || run.parent_run_id !== null || run.rehearsal !== null) return;
    if ((await definitionOf(db, run)).memory?.threads)
      await db.insertInto('memory_backlog').values({ run_id: run.id }).execute();
  }

  /** Brings the index up to date. Several workers may run this at once. */
  async sync(signal: AbortSignal): Promise<void> {
    const { store, log } = this;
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
    const { store } = this;
    const owner = ownerOf(run, await definitionOf(store.db, run), await contextOf(store.db, run.id));
    const redact = await redactorOf(this.live, this.vault, run.tenant);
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
  const answer = await findStep(db, run.id, run.answer_step ?? 0);
  return [inputs.join('\n'), unpack(answer?.reply ?? null)?.text ?? ''];
}
