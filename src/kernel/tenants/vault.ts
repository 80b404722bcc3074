import { LRUCache } from 'lru-cache';
import { type Redact, redactor } from '../../domain/redaction.js';
import { Refusal } from '../../domain/refusal.js';
import { timestamp } from '../../domain/scalars.js';
import type { Keyring, Sealed } from '../../platform/secrets/keyring.js';
import { Statement } from '../../platform/store/statements.js';
import type { Store, Transaction } from '../../platform/store/store.js';
import type { Db } from '../../platform/store/tables.js';
import { audit } from './audit.js';
import type { Caller } from './caller.js';

/** All of a tenant's secrets are opened for each of its tool calls, to redact them. */
const MAX_SECRETS = 256;

const SECRETS_OF = new Statement((db, tenant: string) =>
  db.selectFrom('secrets').selectAll().where('tenant', '=', tenant),
);

/** The tables with sealed rows, and the column that names a row within its tenant. */
const SEALED = [
  ['secrets', 'name'],
  ['webhooks', 'id'],
] as const;

const placeOf = (tenant: string, name: string) => `${tenant}/${name}`;

/** Each tenant's own secrets, and those of its webhooks. Nothing gives a value back to a caller. */
export class Vault {
  readonly #opened = new LRUCache<string, true>({ max: 1000 });
  #redact: Redact | undefined;

  constructor(
    private readonly store: Store,
    private readonly keyring: Keyring,
  ) {}

  put(caller: Caller, tenant: string, name: string, value: string): Promise<void> {
    return this.#change(async ({ db }) => {
      const others = await db
        .selectFrom('secrets')
        .select('name')
        .where('tenant', '=', tenant)
        .where('name', '!=', name)
        .execute();
      if (others.length >= MAX_SECRETS)
        throw Refusal.ofField('name', `a tenant may have ${MAX_SECRETS} secrets`);
      const sealed = { ...this.keyring.seal(value, placeOf(tenant, name)), updated_at: Date.now() };
      await db
        .insertInto('secrets')
        .values({ tenant, name, ...sealed })
        .onConflict((conflict) => conflict.columns(['tenant', 'name']).doUpdateSet(sealed))
        .execute();
      await audit(db, {
        tenant,
        type: 'secret.set',
        by: caller,
        data: { name, by_tenant: caller.tenant },
      });
    });
  }

  remove(caller: Caller, tenant: string, name: string): Promise<void> {
    return this.#change(async ({ db }) => {
      const { numDeletedRows } = await db
        .deleteFrom('secrets')
        .where('tenant', '=', tenant)
        .where('name', '=', name)
        .executeTakeFirstOrThrow();
      if (!numDeletedRows) throw new Refusal('not_found', `There is no secret "${name}".`);
      await audit(db, {
        tenant,
        type: 'secret.deleted',
        by: caller,
        data: { name, by_tenant: caller.tenant },
      });
    });
  }

  async list(tenant: string): Promise<{ name: string; updated_at: string }[]> {
    const rows = await this.store.db
      .selectFrom('secrets')
      .select(['name', 'updated_at'])
      .where('tenant', '=', tenant)
      .orderBy('name')
      .execute();
    return rows.map(({ name, updated_at }) => ({ name, updated_at: timestamp(updated_at) }));
  }

  /** A tenant's secrets, by name. A value is undefined if no key here opens it. Within a transaction, give its `db`. */
  async open(tenant: string, db = this.store.db): Promise<Map<string, string | undefined>> {
    const rows = await SECRETS_OF.rows(db, tenant);
    const values = new Map(rows.map((row) => [row.name, this.unseal(row, row.name)]));
    for (const value of values.values()) {
      if (!value) continue;
      if (!this.#opened.has(value)) this.#redact = undefined;
      this.#opened.set(value, true);
    }
    return values;
  }

  /** Seals a value for a row of a `SEALED` table. `tx` must store it, so that no rotation retires its key meanwhile. */
  async seal(tx: Transaction, tenant: string, name: string, value: string): Promise<Sealed> {
    await tx.lockName('vault');
    return this.keyring.seal(value, placeOf(tenant, name));
  }

  unseal(row: Sealed & { tenant: string }, name: string): string | undefined {
    return this.keyring.open(row, placeOf(row.tenant, name));
  }

  /** Redacts, for the log, every secret that this process has opened lately. */
  redactOpened(text: string): string {
    return this.#opened.size === 0 ? text : (this.#redact ??= redactor(this.#opened.keys()))(text);
  }

  /** Seals every secret with the first key. One that cannot be opened is left as it is, and named. */
  async rotate(caller: Caller): Promise<{ resealed: number; unreadable: string[] }> {
    const outcome = await this.#change(async ({ db }) => {
      this.keyring.renew();
      const done = { resealed: 0, unreadable: [] as string[] };
      for (const { table, column, ...row } of await sealedRows(db)) {
        const place = placeOf(row.tenant, row.name);
        const value = this.unseal(row, row.name);
        if (value === undefined) {
          done.unreadable.push(place);
          continue;
        }
        await db
          .updateTable(table)
          .set(this.keyring.seal(value, place))
          .where('tenant', '=', row.tenant)
          .where(column, '=', row.name)
          .execute();
        done.resealed += 1;
      }
      await audit(db, { tenant: caller.tenant, type: 'vault.rotated', by: caller, data: done });
      return done;
    });
    // Old keys are retired only once the resealed rows have been committed.
    await this.#change(async ({ db }) => {
      this.keyring.retire((await sealedRows(db)).map((row) => row.key_id));
    });
    return outcome;
  }

  #change<T>(work: (tx: Transaction) => Promise<T>): Promise<T> {
    return this.store.transact(async (tx) => {
      await tx.lockName('vault');
      return work(tx);
    });
  }
}

async function sealedRows(db: Db) {
  const rows = [];
  for (const [table, column] of SEALED) {
    const query = db.selectFrom(table).select(['tenant', `${column} as name`, 'key_id', 'ciphertext']);
    for (const row of await query.execute()) rows.push({ ...row, table, column });
  }
  return rows;
}
