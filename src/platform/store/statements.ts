// The statements that every step makes. Each is compiled once, and on PostgreSQL several share a round trip.
import {
  type Compilable,
  type CompiledQuery,
  type Insertable,
  PostgresAdapter,
  type Selectable,
  type Updateable,
  sql,
} from 'kysely';
import { LRUCache } from 'lru-cache';
import type { Db, Tables } from './tables.js';

/**
 * How a statement in a transaction may be sent, where that saves a round trip. Neither changes what it does.
 * `unawaited` is for a write whose result nobody reads: it goes with the next statement, which throws its error too.
 * `expected` is for a read that the transaction is about to make, which then finds its answer waiting.
 */
export type Timing = 'unawaited' | 'expected';
export type Timed<Row = unknown> = CompiledQuery<Row> & { timing?: Timing };

/** Stands for an argument while a statement is compiled. */
class Slot {
  constructor(readonly index: number) {}
}

/** Each database has SQL of its own. */
const dialectOf = (db: Db): object => db.getExecutor().adapter;

function fill<Row>(compiled: CompiledQuery<Row>, values: readonly unknown[], timing?: Timing): Timed<Row> {
  const parameters = compiled.parameters.map((each) => (each instanceof Slot ? values[each.index] : each));
  return { ...compiled, parameters, timing };
}

export class Statement<Args extends unknown[], Row> {
  readonly #compiled = new WeakMap<object, CompiledQuery<Row>>();

  /** `build` is called once, with stand-ins. So it must pass its arguments on as they are, and never look at them. */
  constructor(private readonly build: (db: Db, ...args: Args) => Compilable<Row>) {}

  with(db: Db, ...args: Args): CompiledQuery<Row> {
    let compiled = this.#compiled.get(dialectOf(db));
    if (!compiled) {
      compiled = this.build(db, ...(args.map((_, index) => new Slot(index)) as Args)).compile();
      this.#compiled.set(dialectOf(db), compiled);
    }
    return fill(compiled, args);
  }

  async rows(db: Db, ...args: Args): Promise<Row[]> {
    return (await db.executeQuery(this.with(db, ...args))).rows;
  }

  async first(db: Db, ...args: Args): Promise<Row | undefined> {
    return (await db.executeQuery(this.with(db, ...args))).rows[0];
  }

  /** For a write. In a transaction, its error may be thrown by a later statement or by the commit. */
  async send(db: Db, ...args: Args): Promise<void> {
    await db.executeQuery({ ...this.with(db, ...args), timing: 'unawaited' } as Timed);
  }
}

/** Says which reads a transaction will make next, in any order. A wrong guess only wastes the read. */
export async function expectReads(db: Db, reads: CompiledQuery[]): Promise<void> {
  // Elsewhere each would simply be made twice.
  if (!db.isTransaction || !(dialectOf(db) instanceof PostgresAdapter)) return;
  for (const read of reads) await db.executeQuery({ ...read, timing: 'expected' } as Timed);
}

/** Makes two reads, which in a transaction on PostgreSQL take one round trip. */
export async function readTogether<First, Second>(
  db: Db,
  first: CompiledQuery<First>,
  second: CompiledQuery<Second>,
): Promise<[First[], Second[]]> {
  await expectReads(db, [first, second]);
  return [(await db.executeQuery(first)).rows, (await db.executeQuery(second)).rows];
}

type Values = Record<string, unknown>;
/** Kysely's types follow one table's columns, and these functions serve every table. */
type AnyTable = 'events';

const shapes = new WeakMap<object, LRUCache<string, CompiledQuery>>();

/** Compiles a statement once for each set of columns. As in Kysely, a value that is undefined is left out. */
function byShape(db: Db, name: string, groups: Values[], build: (...groups: never[]) => Compilable): Timed {
  const columns = groups.map((group) => Object.keys(group).filter((column) => group[column] !== undefined));
  const values = groups.flatMap((group, at) => (columns[at] ?? []).map((column) => group[column]));
  const known = shapes.get(dialectOf(db)) ?? new LRUCache<string, CompiledQuery>({ max: 500 });
  shapes.set(dialectOf(db), known);
  const key = `${name} ${columns.join(' ')}`;
  let compiled = known.get(key);
  if (!compiled) {
    let index = 0;
    const slots = columns.map((names) => Object.fromEntries(names.map((each) => [each, new Slot(index++)])));
    known.set(key, (compiled = build(...(slots as never[])).compile()));
  }
  return fill(compiled, values);
}

/** Sent as `Statement.send` does. */
export async function insertRow<Table extends keyof Tables>(
  db: Db,
  table: Table,
  row: Insertable<Tables[Table]>,
): Promise<void> {
  const insert = byShape(db, `insert ${table}`, [row], (values) =>
    db.insertInto(table as AnyTable).values(values),
  );
  await db.executeQuery({ ...insert, timing: 'unawaited' } as Timed);
}

/** Returns the row, with its defaults. */
export async function insertAndRead<Table extends keyof Tables>(
  db: Db,
  table: Table,
  row: Insertable<Tables[Table]>,
): Promise<Selectable<Tables[Table]>> {
  const insert = byShape(db, `insert and read ${table}`, [row], (values) =>
    db
      .insertInto(table as AnyTable)
      .values(values)
      .returningAll(),
  );
  return (await db.executeQuery(insert)).rows[0] as Selectable<Tables[Table]>;
}

/** Changes the rows that have all of the values in `key`, none of which may be null. Sent as `Statement.send` does. */
export async function updateRows<Table extends keyof Tables>(
  db: Db,
  table: Table,
  key: Updateable<Tables[Table]>,
  patch: Updateable<Tables[Table]>,
): Promise<void> {
  const update = byShape(db, `update ${table}`, [key, patch], (where: Values, set: Values) =>
    db
      .updateTable(table as AnyTable)
      .set(set)
      .where((eb) => eb.and(where)),
  );
  await db.executeQuery({ ...update, timing: 'unawaited' } as Timed);
}

/** Adds the amounts to the row with this key, which is made if there is none. Sent as `Statement.send` does. */
export async function addToRow<Table extends keyof Tables>(
  db: Db,
  table: Table,
  key: Updateable<Tables[Table]>,
  amounts: Updateable<Tables[Table]>,
): Promise<void> {
  const sumOf = (column: string) => sql`${sql.ref(`${table}.${column}`)} + ${sql.ref(`excluded.${column}`)}`;
  const upsert = byShape(db, `add to ${table}`, [key, amounts], (where: Values, added: Values) =>
    db
      .insertInto(table as AnyTable)
      .values({ ...where, ...added } as never)
      .onConflict((conflict) =>
        conflict
          .columns(Object.keys(where) as never)
          .doUpdateSet(Object.fromEntries(Object.keys(added).map((column) => [column, sumOf(column)]))),
      ),
  );
  await db.executeQuery({ ...upsert, timing: 'unawaited' } as Timed);
}
