// Allowances limit what tools do. A call draws its amount in its claim, under a lock that all processes share.
import { BigNumber } from 'bignumber.js';
import { type Allowance, type AllowanceQuery, type Drawn, Period } from '../../domain/allowance.js';
import { type ToolSpec, matchesTool } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import { type Page, pageOf } from '../../domain/page.js';
import { contextValue } from '../../domain/template.js';
import type { RunChange } from '../../platform/store/store.js';
import { type Db, type StepRow, pack, unpack } from '../../platform/store/tables.js';
import type { Config } from '../config/config.js';
import { contextOf, familyOf, findRun } from '../journal/runs.js';
import { writeStep } from '../journal/steps.js';
import { clockOf, termsOf } from '../rehearsal/terms.js';
import { type Caller, tenantFor } from '../tenants/caller.js';
import { dayOf } from '../tenants/usage.js';

/** How a call stands with the allowances that cover it, and that it has not drawn on yet. */
export interface Draw {
  drawn: Drawn[];
  /** Those that it does not fit, each with the reason. */
  exceeded: { name: string; reason: string }[];
}

interface Call {
  tool: ToolSpec;
  arguments: JsonObject;
}

function accountsOf(now: number, family: string): Record<Period, string> {
  return { day: dayOf(now), month: dayOf(now).slice(0, 7), run: family };
}

/**
 * Whose accounts a run draws on, and whose else count against its limits. A rehearsal has accounts of its own, under a
 * name that no tenant can have.
 */
function holdersOf({ root: { run } }: RunChange): [own: string, ...others: string[]] {
  const terms = termsOf(run);
  if (!terms) return [run.tenant];
  return terms.allowanceGroup ? [rehearsedBy(terms.allowanceGroup)] : [rehearsedBy(run.id), run.tenant];
}

const rehearsedBy = (name: string) => `rehearsed by ${name}`;

/** Deletes the accounts of a rehearsal, or of a group of them, that has ended. */
export async function dropRehearsedAccounts(db: Db, runOrGroup: string): Promise<void> {
  await db.deleteFrom('allowance_use').where('tenant', '=', rehearsedBy(runOrGroup)).execute();
}

const describeLimit = (limit: number | undefined, period: Period) => `of ${limit} per ${period} is used`;

/** Whether this reason for an approval names an allowance for a day or a month whose limit is still the same. */
export function isStillFull({ allowances }: Config, reason: string): boolean {
  return [...allowances].some(
    ([name, { per_day, per_month }]) =>
      reason.includes(`the allowance "${name}" has no room`) &&
      (reason.includes(describeLimit(per_day, 'day')) || reason.includes(describeLimit(per_month, 'month'))),
  );
}

/**
 * With `locks`, the answer holds until the transaction ends. Without, it is only a forecast. `madeAt` is when a
 * rehearsed call was really made. A group rehearses run after run, but their calls did not come in that order.
 */
export async function planDraw(
  change: RunChange,
  { allowances }: Config,
  row: StepRow,
  { tool, arguments: args, locks, madeAt }: Call & { locks: boolean; madeAt?: number },
): Promise<Draw> {
  const { db, run } = change;
  const draw: Draw = { drawn: [], exceeded: [] };
  const accounts = accountsOf(madeAt ?? clockOf(run, change.now), familyOf(change));
  for (const [name, settings] of allowances) {
    const template = Object.entries(settings.tools).find(([pattern]) => matchesTool(pattern, tool))?.[1];
    if (template === undefined || tool.isOwnWork || unpack(row.drawn)?.some((each) => each.name === name))
      continue;
    const amount = amountOf(template, { arguments: args, context: await contextOf(db, run.id) });
    if (!amount) {
      const reason = `the allowance "${name}" cannot count this call, as ${template} is not a number of zero or more`;
      draw.exceeded.push({ name, reason });
      continue;
    }
    if (locks) await lockAllowances(change);
    const bookedTo = await readUse(db, holdersOf(change), name, Object.values(accounts));
    const laterIn = madeAt ? await readUseAfter(change, name, madeAt) : () => 0;
    const usedOf = (account: string) => bookedTo(account).minus(laterIn(account));
    const moments = madeAt ? [momentOf(madeAt)] : [];
    draw.drawn.push({ name, amount: amount.toFixed(), accounts: [...Object.values(accounts), ...moments] });
    const period = Period.options.find(
      (each) =>
        !amount.isZero() && amount.plus(usedOf(accounts[each])).gt(settings[`per_${each}`] ?? Infinity),
    );
    if (!period) continue;
    const use = `${usedOf(accounts[period]).toFixed()} ${describeLimit(settings[`per_${period}`], period)}`;
    const reason = `the allowance "${name}" has no room for ${amount.toFixed()} more: ${use}`;
    draw.exceeded.push({ name, reason });
  }
  return draw;
}

/** Books what `planDraw` has planned. A call that a person has let past a limit counts like any other. */
export async function bookDraw(change: RunChange, row: StepRow, { drawn }: Draw): Promise<void> {
  if (drawn.length === 0) return;
  await book(change, drawn, 1);
  await writeStep(change, row, { drawn: pack([...(unpack(row.drawn) ?? []), ...drawn]) });
}

/** For a call that is known not to have happened. If it is claimed again, it draws anew. */
export async function giveBack(change: RunChange, row: StepRow): Promise<void> {
  if (row.drawn === null) return;
  await lockAllowances(change);
  await book(change, unpack(row.drawn), -1);
  await writeStep(change, row, { drawn: null });
}

/** For a trial in a scratch store: does `work` as though these allowances had no room left today. */
export async function asIfUsedUp<T>(change: RunChange, names: string[], work: () => Promise<T>): Promise<T> {
  const { day, month } = accountsOf(change.now, '');
  const drawn = names.map((name) => ({ name, amount: String(Number.MAX_VALUE), accounts: [day, month] }));
  await book(change, drawn, 1);
  const result = await work();
  await book(change, drawn, -1);
  return result;
}

function lockAllowances(change: RunChange): Promise<void> {
  return change.lockName(`allowances ${holdersOf(change)[0]}`);
}

async function book(drawer: RunChange, drawn: Drawn[], sign: 1 | -1): Promise<void> {
  const { db } = drawer;
  const [tenant] = holdersOf(drawer);
  for (const { name, amount, accounts } of drawn) {
    const usedOf = await readUse(db, [tenant], name, accounts);
    const change = new BigNumber(amount).times(sign);
    await db
      .insertInto('allowance_use')
      .values(
        accounts.map((account) => ({ tenant, name, account, used: usedOf(account).plus(change).toFixed() })),
      )
      .onConflict((conflict) =>
        conflict
          .columns(['tenant', 'name', 'account'])
          .doUpdateSet((eb) => ({ used: eb.ref('excluded.used') })),
      )
      .execute();
  }
}

async function readUse(db: Db, holders: string[], name: string, accounts: string[]) {
  const rows = await db
    .selectFrom('allowance_use')
    .select(['account', 'used'])
    .where('tenant', 'in', holders)
    .where('name', '=', name)
    .where('account', 'in', accounts)
    .execute();
  return (account: string) =>
    BigNumber.sum(0, ...rows.flatMap((row) => (row.account === account ? row.used : [])));
}

/** An account for what a group of rehearsals has drawn at one moment. These sort by time. */
const momentOf = (time: number) => `${MOMENT}${String(time).padStart(16, '0')}`;
const MOMENT = 'at';

/** What the group has booked to a day or a month for calls that were really made after `time`. */
async function readUseAfter(change: RunChange, name: string, time: number) {
  const rows = await change.db
    .selectFrom('allowance_use')
    .select(['account', 'used'])
    .where((eb) => eb.and({ tenant: holdersOf(change)[0], name }))
    .where((eb) => eb.between('account', momentOf(time + 1), momentOf(Number.MAX_SAFE_INTEGER)))
    .execute();
  const dayOfRow = ({ account }: { account: string }) => dayOf(Number(account.slice(MOMENT.length)));
  return (dayOrMonth: string) =>
    BigNumber.sum(0, ...rows.flatMap((row) => (dayOfRow(row).startsWith(dayOrMonth) ? row.used : [])));
}

/** One entry for each limit of each allowance. */
export async function listAllowances(
  db: Db,
  { allowances }: Config,
  caller: Caller,
  query: AllowanceQuery,
): Promise<Page<Allowance>> {
  const tenant = tenantFor(caller, query.tenant);
  const run = query.run_id && (await findRun(db, tenant, query.run_id));
  const root = run && (await findRun(db, tenant, run.root_run_id ?? run.id));
  const accounts = accountsOf(Date.now(), root ? (root.first_original_id ?? root.id) : '');
  const data: Allowance[] = [];
  for (const [name, settings] of allowances) {
    const usedOf = await readUse(db, [tenant], name, Object.values(accounts));
    for (const period of Period.options) {
      const [limit, account] = [settings[`per_${period}`], accounts[period]];
      if (limit !== undefined)
        data.push({ name, period, limit, used: account ? usedOf(account).toNumber() : null });
    }
  }
  const { cursor = 0, limit = data.length } = query;
  return pageOf(data.slice(cursor), limit, () => cursor + limit);
}

/** Deletes the accounts of families whose runs have all been deleted. */
export async function dropUnusedAccounts(db: Db): Promise<void> {
  await db
    .deleteFrom('allowance_use')
    .where('account', 'like', 'run%')
    .where((eb) => eb.not(eb.exists(eb.selectFrom('runs').select('id').whereRef('id', '=', 'account'))))
    .where((eb) =>
      eb.not(eb.exists(eb.selectFrom('runs').select('id').whereRef('first_original_id', '=', 'account'))),
    )
    .execute();
}

/** What a call counts for, exactly. Returns nothing if that is not a number of zero or more. */
function amountOf(
  template: number | string,
  values: { arguments: JsonObject; context: JsonObject },
): BigNumber | undefined {
  const path = /^\$\{(.+)\}$/.exec(String(template))?.[1];
  const value = path === undefined ? template : contextValue(values, path);
  // APIs that deal in money often take a decimal as text.
  const isAmount =
    typeof value === 'number'
      ? value >= 0
      : typeof value === 'string' && /^\d{1,40}(\.\d{1,40})?$/.test(value);
  return isAmount ? new BigNumber(value as number | string) : undefined;
}
