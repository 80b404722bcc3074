import { type Page, pageOf } from '../../domain/page.js';
import { timestamp } from '../../domain/scalars.js';
import type { AuditEntry, AuditQuery, AuditType, VerdictSource } from '../../domain/tenancy.js';
import { insertRow } from '../../platform/store/statements.js';
import { type Db, pack, unpack } from '../../platform/store/tables.js';
import { type Caller, scopeFor } from './caller.js';

export interface Audited {
  tenant: string;
  type: AuditType;
  run_id?: string;
  source?: VerdictSource;
  by?: { key: string | null; keyId?: string; token?: { id: string; subject: string } };
  data: object;
}

/** Call within the transaction that does the thing, so that neither is there without the other. */
export async function audit(db: Db, { data, by, ...entry }: Audited): Promise<void> {
  const holder = by?.token && { token_id: by.token.id, subject: by.token.subject };
  await insertRow(db, 'audit', {
    ...entry,
    key: by?.key,
    key_id: by?.keyId,
    at: Date.now(),
    data: pack({ ...data, ...holder }),
  });
}

/** Newest first. */
export async function listAudit(db: Db, caller: Caller, filter: AuditQuery): Promise<Page<AuditEntry>> {
  const wanted = { ...filter, tenant: scopeFor(caller, filter.tenant) };
  let query = db.selectFrom('audit').selectAll();
  for (const column of ['tenant', 'type', 'source', 'run_id', 'key', 'key_id'] as const) {
    const value = wanted[column];
    if (value !== undefined) query = query.where(column, '=', value);
  }
  if (filter.since) query = query.where('at', '>=', Date.parse(filter.since));
  if (filter.cursor !== undefined) query = query.where('id', '<', filter.cursor);
  const rows = await query
    .orderBy('id', 'desc')
    .limit(filter.limit + 1)
    .execute();
  return pageOf(
    rows.map((row) => ({ ...row, at: timestamp(row.at), data: { ...unpack(row.data) } })),
    filter.limit,
    ({ id }) => id,
  );
}
