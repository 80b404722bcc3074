// Multiplies a parked run, in Perdure's database and in the embedded Temporal server's, since making 100,000 runs
// takes hours. Each copy has its own ids, history and timer, and can be woken like its original.
import { join } from 'node:path';
import Sqlite from 'better-sqlite3';
import pg from 'pg';
import { topicOfSignal } from '../../dist/src/features/signals/signals.js';
import { topicOf } from '../../dist/src/kernel/index.js';

const ROWS_OF_A_RUN = ['run_requests', 'messages', 'steps', 'events', 'ledger'];
/** Each table of Temporal's that holds part of a workflow, and the column with its run id. */
const ROWS_OF_A_WORKFLOW = {
  executions: 'run_id',
  current_executions: 'run_id',
  timer_info_maps: 'run_id',
  history_tree: 'tree_id',
  history_node: 'tree_id',
};

let made = 0;

/**
 * The service must be stopped. `original` is `{ id, thread_id, signal }`, where `signal` is `{ name, key }` if the run
 * waits for one. With `hasOwnKey`, each copy waits for a key of its own. Returns the `{ id, key }` of each copy.
 */
export async function copyParkedRun(service, original, count, { hasOwnKey = true } = {}) {
  const namesOf = ({ id, thread_id, key }) => ({
    id,
    thread_id,
    key,
    topic: original.signal ? topicOfSignal('default', original.signal.name, key) : topicOf('messages', id),
  });
  const names = namesOf({ ...original, key: original.signal?.key ?? original.id });
  const copies = Array.from({ length: count }, () => {
    const number = ++made;
    const id = numbered(names.id, number);
    return {
      number,
      ...namesOf({ id, thread_id: numbered(names.thread_id, number), key: hasOwnKey ? id : names.key }),
    };
  });
  await copyRows(service, names, copies);
  copyWorkflow(join(service.dataDir, 'temporal/temporal.db'), names.id, copies);
  return copies;
}

/** An id keeps its length, so that it can be replaced within Temporal's protobuf messages. */
const numbered = (id, number) => id.slice(0, -8) + number.toString(16).padStart(8, '0');

async function copyRows({ postgresUrl, dataDir }, names, copies) {
  const db = postgresUrl ? await openPostgres(postgresUrl) : openSqlite(join(dataDir, 'perdure.db'));
  const fields = Object.keys(names);
  await db.run('begin');
  await db.run(`create temporary table copies (${fields.map((field) => `new_${field} text`)})`);
  for (let from = 0; from < copies.length; from += 500) {
    const values = copies
      .slice(from, from + 500)
      .map((copy) => `(${fields.map((field) => `'${copy[field]}'`)})`);
    await db.run(`insert into copies values ${values}`);
  }
  const renamed = (column) =>
    fields.reduce((text, field) => `replace(${text}, '${names[field]}', new_${field})`, column);
  for (const [table, where] of [
    ['threads', `id = '${names.thread_id}'`],
    ['runs', `id = '${names.id}'`],
    ...ROWS_OF_A_RUN.map((table) => [table, `run_id = '${names.id}'`]),
  ]) {
    const columns = (await db.columnsOf(table)).map(({ name, type }) =>
      type.toLowerCase() === 'text' ? renamed(`"${name}"`) : `"${name}"`,
    );
    await db.run(`insert into ${table} select ${columns} from copies cross join ${table} where ${where}`);
  }
  await db.run('commit');
  await db.close();
}

function openSqlite(file) {
  const db = new Sqlite(file);
  db.pragma('cache_size = -500000');
  return {
    run: (statement) => db.exec(statement),
    columnsOf: (table) => db.pragma(`table_info(${table})`),
    close: () => db.close(),
  };
}

async function openPostgres(url) {
  const client = new pg.Client(url);
  await client.connect();
  const columns = `select column_name as name, data_type as type from information_schema.columns
    where table_schema = 'public' and table_name = $1 order by ordinal_position`;
  return {
    run: (statement) => client.query(statement),
    columnsOf: async (table) => (await client.query(columns, [table])).rows,
    // The server would otherwise do both by itself, in the middle of a measurement.
    close: async () => (await client.query('vacuum analyze'), await client.query('checkpoint'), client.end()),
  };
}

function copyWorkflow(file, workflowId, copies) {
  const db = new Sqlite(file).defaultSafeIntegers();
  db.pragma('cache_size = -500000');
  const runId = db.prepare('select run_id from executions where workflow_id = ?').pluck().get(workflowId);
  const tables = Object.entries(ROWS_OF_A_WORKFLOW).map(([table, column]) => [
    table,
    db.prepare(`select * from ${table} where ${column} = ?`).all(runId),
  ]);
  // The timers of steps that have ended are due within seconds, and then do nothing.
  const timers = `select * from timer_tasks where instr(data, ?) and visibility_timestamp > datetime('now', '1 hour')`;
  tables.push(['timer_tasks', db.prepare(timers).all(Buffer.from(workflowId))]);
  const uuid = runId.toString('hex').replace(/(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');
  // `table_info` leaves out the generated columns.
  const listed = db.pragma('table_info(executions_visibility)').map(({ name }) => name);
  tables.push([
    'executions_visibility',
    db.prepare(`select ${listed} from executions_visibility where run_id = ?`).all(uuid),
  ]);

  db.transaction(() => {
    for (const [table, rows] of tables.filter(([, found]) => found.length > 0)) {
      const insert = db.prepare(
        `insert into ${table} values (${Object.keys(rows[0]).map((name) => `@${name}`)})`,
      );
      for (const { id, number } of copies) {
        const newUuid = numbered(uuid, number);
        const swaps = [
          [workflowId, id],
          [uuid, newUuid],
          [runId.toString('latin1'), Buffer.from(newUuid.replaceAll('-', ''), 'hex').toString('latin1')],
        ];
        const swap = (text) => swaps.reduce((sofar, [old, fresh]) => sofar.split(old).join(fresh), text);
        for (const row of rows) {
          const copy = { ...row };
          for (const [name, value] of Object.entries(row))
            if (Buffer.isBuffer(value)) copy[name] = Buffer.from(swap(value.toString('latin1')), 'latin1');
            else if (typeof value === 'string') copy[name] = swap(value);
            else if (name === 'task_id') copy[name] = value + (BigInt(number) << 32n);
          insert.run(copy);
        }
      }
    }
  })();
  db.close();
}
