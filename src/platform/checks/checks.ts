// Checks values against users' JSON Schemas, without letting one schema hold up the service.
import { join } from 'node:path';
import { Piscina, type PiscinaTask, type TaskQueue, queueOptionsSymbol } from 'piscina';
import type { JsonObject } from '../../domain/json.js';
import {
  type Fit,
  checkOnThisThread,
  compileSchema,
  isQuickToCompile,
  isSurelyQuick,
} from '../../domain/json-schema.js';
import { messageOf } from '../../domain/text.js';
import { PACKAGE_DIR } from '../service/process.js';
import type { Transaction } from '../store/store.js';
import type { CheckReply, CheckRequest } from './worker.js';

/** Nearly every check ends within the first limit. The others go to a second thread, where they delay only each other. */
const FIRST_LIMIT_MS = 20;
const LAST_LIMIT_MS = 1000;
/** The limit is in wall time, which also passes while this process is starved of CPU. Such a check is retried. */
const TRIES_IF_STARVED = 3;

/** Returns a function that checks on a thread, which starts when first needed and ends once it has been idle. */
function lane(limitMs: number) {
  let pool: Piscina | undefined;
  return (request: Omit<CheckRequest, 'limitMs'>, tenant: string): Promise<CheckReply> => {
    pool ??= new Piscina({
      filename: join(PACKAGE_DIR, 'dist/src/platform/checks/worker.js'),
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
    const task = { ...request, limitMs, [queueOptionsSymbol]: { tenant } };
    return (pool.run(task) as Promise<CheckReply>).catch((error: unknown) => ({ fault: messageOf(error) }));
  };
}

const firstLane = lane(FIRST_LIMIT_MS);
const lastLane = lane(LAST_LIMIT_MS);

async function onAnotherThread(request: Omit<CheckRequest, 'limitMs'>, tenant: string) {
  let reply = await firstLane(request, tenant);
  for (let tries = 0; 'isOverdue' in reply && tries < (reply.wasStarved ? TRIES_IF_STARVED : 1); tries++)
    reply = await lastLane(request, tenant);
  return 'isOverdue' in reply
    ? { fault: `it took over ${LAST_LIMIT_MS} ms, as a pattern can on a near miss` }
    : reply;
}

/** Checks a value, and never throws. Tenants take turns on the threads, so pass the one whose work this is. */
export async function checkValue(schema: JsonObject, value: unknown, tenant = ''): Promise<Fit> {
  if (isSurelyQuick(schema, value)) return checkQuickly(schema, value);
  const reply = await onAnotherThread({ schema, subject: { value } }, tenant);
  if ('fault' in reply) return undecided(reply.fault);
  return reply.errors.length === 0 ? { ok: true, value } : { ok: false, errors: reply.errors };
}

/** Like `checkValue`, for code within a transaction. See `Transaction.outside`. */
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

type Task = Parameters<TaskQueue['push']>[0];

/** Takes one task from each tenant in turn, so that one tenant's backlog delays another by a single task. */
class FairQueue implements TaskQueue {
  size = 0;
  /** The map's order is the order of the tenants' turns. */
  #byTenant = new Map<string, Task[]>();

  push(task: Task): void {
    const tenant = tenantOf(task);
    if (!this.#byTenant.get(tenant)?.push(task)) this.#byTenant.set(tenant, [task]);
    this.size += 1;
  }

  /** The pool gives a task back if its thread is busy. The tenant has then not had its turn. */
  unshift(task: Task): void {
    const tenant = tenantOf(task);
    const tasks = [task, ...(this.#byTenant.get(tenant) ?? [])];
    this.#byTenant.delete(tenant);
    this.#byTenant = new Map([[tenant, tasks], ...this.#byTenant]);
    this.size += 1;
  }

  shift(): Task | null {
    for (const [tenant, tasks] of this.#byTenant) {
      const task = tasks.shift();
      this.#byTenant.delete(tenant);
      if (tasks.length > 0) this.#byTenant.set(tenant, tasks);
      if (!task) continue;
      this.size -= 1;
      return task;
    }
    return null;
  }

  remove(task: Task): void {
    const tasks = this.#byTenant.get(tenantOf(task)) ?? [];
    if (tasks.includes(task)) this.size -= tasks.splice(tasks.indexOf(task), 1).length;
  }
}

function tenantOf(task: Task): string {
  return ((task as PiscinaTask)[queueOptionsSymbol] as { tenant: string }).tenant;
}
