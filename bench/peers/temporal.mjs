// `usual`: the transcript in the history, on a server as it comes. `byReference`: in SQLite, on Perdure's tuned one.
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { activityInfo } from '@temporalio/activity';
import { Client } from '@temporalio/client';
import { Worker } from '@temporalio/worker';
import Sqlite from 'better-sqlite3';
import { pino } from 'pino';
import { freePort } from '../../dist/src/platform/net/ports.js';
import { spawnTied } from '../../dist/src/platform/programs/tied.js';
import { findTemporal } from '../../dist/src/platform/temporal/binary.js';
import { DevServer } from '../../dist/src/platform/temporal/dev-server.js';
import { TemporalLink, installRuntime } from '../../dist/src/platform/temporal/link.js';
import { DIR, callModel, callTool, serve } from './calls.mjs';

const [workflow] = process.argv.slice(2);
const log = pino({ level: 'silent' });
const [binary, port] = [await findTemporal({ env: process.env, progress: console.error }), await freePort()];
if (workflow === 'byReference') await DevServer.start({ binary, port, dir: DIR, log });
else {
  const args = [
    'server',
    'start-dev',
    '--headless',
    '--ip',
    '127.0.0.1',
    '--port',
    String(port),
    '--db-filename',
    join(DIR, 'temporal.db'),
  ];
  const { stdout, stderr } = spawnTied(binary, args, { env: { HOME: DIR } });
  for (const stream of [stdout, stderr]) stream.resume();
}

const db = new Sqlite(join(DIR, 'steps.db'));
db.exec(
  'pragma journal_mode = WAL; pragma synchronous = FULL; create table steps (run, step, message, primary key (run, step))',
);
const insert = db.prepare('insert or replace into steps values (?, ?, ?)');
const select = db.prepare('select message from steps where run = ? and step >= ? order by step').pluck();
const runId = () => activityInfo().workflowExecution.workflowId;
const write = (step, message) => insert.run(runId(), step, JSON.stringify(message));
const readFrom = (step) => select.all(runId(), step).map((text) => JSON.parse(text));

const activities = {
  callModel,
  callTool,
  async modelStep(step, first) {
    if (first) write(0, first);
    const reply = await callModel(readFrom(0));
    write(step, reply);
    return reply.tool_calls ? { calls: reply.tool_calls.length } : { answer: reply.content };
  },
  toolStep: async (turn, index) =>
    void write(turn + 1 + index, await callTool(readFrom(turn)[0].tool_calls[index])),
};

installRuntime(log);
const target = { connection: { address: `127.0.0.1:${port}` }, namespace: 'default' };
const { connection } = await TemporalLink.connect(target, {
  storeId: '',
  log,
  signal: AbortSignal.timeout(60_000),
});
const workflowsPath = fileURLToPath(new URL('workflows.mjs', import.meta.url));
void (await Worker.create({ connection, taskQueue: 'bench', workflowsPath, activities })).run();

const client = new Client({ connection });
const options = { taskQueue: 'bench', requestEagerStart: workflow === 'byReference' };
serve((first) => client.workflow.execute(workflow, { ...options, workflowId: randomUUID(), args: [first] }));
