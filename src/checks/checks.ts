// Checks values against users' JSON Schemas, without letting one schema hold up the service.
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { Piscina, queueOptionsSymbol } from 'piscina';
import type { JsonObject } from '../domain/json.js';
import {
  type Fit,
  checkOnThisThread,
  compileSchema,
  isQuickToCompile,
  isSurelyQuick,
} from '../domain/json-schema.js';
import { messageOf } from '../domain/text.js';
import type { Transaction } from '../store/run-change.js';
import { FairQueue } from './fair-queue.js';
import type { CheckReply, CheckRequest } from './worker.js';

/** Nearly every check ends within the first limit. The others go to a second thread, where they delay only each other. */
const [FIRST_LIMIT_MS, LAST_LIMIT_MS] = [20, 1000];
/** The limit is on the clock, which also runs while this process is frozen. That says nothing of the schema. */
const TRIES_IF_STARVED = 3;
const PACKAGE_DIR = dirname(createRequire(import.meta.url).resolve('perdure/package.json'));

/** A thread that starts when it is first needed, and ends when it has been idle for a while. */
function lane(limitMs: number) {
  let pool: Piscina | undefined;
  return (request: Omit<CheckRequest, 'limitMs'>, tenant: string): Promise<CheckReply> => {
    pool ??= new Piscina({
      filename: join(PACKAGE_DIR, 'dist/src/checks/worker.js'),
      minThreads: 0,
      maxThreads: 1,
      idleTimeout: 10 * 60_000,
      taskQueue: new FairQueue(),
      stricterFIFO: true,
      resourceLimits: { maxOldGenerationSizeMb: 512 },
      recordTiming: false,
      env: {},
      execArgv: [],
    });
    const running = pool.run({
      ...request,
      limitMs,
      [queueOptionsSymbol]: { tenant },
    }) as Promise<CheckReply>;
    return running.catch((error: unknown) => ({ fault: messageOf(error) }));
  };
}

const [firstLane, lastLane] = [lane(FIRST_LIMIT_MS), lane(LAST_LIMIT_MS)];

async function onAnotherThread(request: Omit<CheckRequest, 'limitMs'>, tenant: string) {
  let reply = await firstLane(request, tenant);
  for (let tries = 0; 'isOverdue' in reply && tries < (reply.wasStarved ? TRIES_IF_STARVED : 1); tries++)
    reply = await lastLane(request, tenant);
  return 'isOverdue' in reply
    ? { fault: `it took over ${LAST_LIMIT_MS} ms, as a pattern can on a near miss` }
    : reply;
}

/** Tenants take turns, so name the one whose work this is. It never throws. */
export async function checkValue(schema: JsonObject, value: unknown, tenant = ''): Promise<Fit> {
  if (isSurelyQuick(schema, value)) return checkQuickly(schema, value);
  const reply = await onAnotherThread({ schema, subject: { value } }, tenant);
  if ('fault' in reply) return undecided(reply.fault);
  return reply.errors.length === 0 ? { ok: true, value } : { ok: false, errors: reply.errors };
}

/** The same, for code within a transaction. See `Transaction.outside`. */
export function checkValueIn(tx: Transaction, schema: JsonObject, value: unknown, tenant: string): Fit {
  return isSurelyQuick(schema, value)
    ? checkQuickly(schema, value)
    : tx.outside(JSON.stringify(['check', schema, value]), () => checkValue(schema, value, tenant));
}

/** Throws if `schema` is not a valid JSON Schema. */
export async function requireValidSchema(schema: JsonObject, tenant = ''): Promise<void> {
  if (isQuickToCompile(schema)) return void compileSchema(schema);
  const reply = await onAnotherThread({ schema }, tenant);
  if ('fault' in reply) throw new Error(reply.fault);
}

function checkQuickly(schema: JsonObject, value: unknown): Fit {
  try {
    return checkOnThisThread(schema, value);
  } catch (error) {
    return undecided(messageOf(error));
  }
}

function undecided(cause: string): Fit {
  const message = `it could not be checked against the schema (${cause})`;
  return { ok: false, isUndecided: true, errors: [{ field: '', message }] };
}
