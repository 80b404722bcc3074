import { type Kysely, sql } from 'kysely';

/** What an approver is shown beside a call. It is on the approval's own row, so that a list needs no other. */
export async function approvalBackground(db: Kysely<unknown>, _engine: 'sqlite' | 'postgres'): Promise<void> {
  const statements = [
    "alter table approvals add column agent text not null default ''",
    ...['task', 'said', 'why', 'shown', 'preview'].map(
      (name) => `alter table approvals add column ${name} text`,
    ),
    `update approvals set
      agent = coalesce((select agent from runs where runs.id = approvals.run_id), ''),
      task = (
        select root.task from runs
        join runs as root on root.id = coalesce(runs.root_run_id, runs.id)
        where runs.id = approvals.run_id
      )`,
  ];
  for (const statement of statements) await sql.raw(statement).execute(db);
}
