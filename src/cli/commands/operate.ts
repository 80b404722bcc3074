// Commands about all of a tenant's runs: pauses, failures, signals, usage and allowances.
import type { Command } from 'commander';
import { parseJson } from '../../domain/json.js';
import { messageOf } from '../../domain/text.js';
import { costOf, count, oneLine, relativeTime } from '../../sdk/client/format.js';
import type { FailureGroup, Pause, Perdure, Usage } from '../../sdk/client/index.js';
import { type Target, connecting, withService } from '../connect.js';
import { type FilterOptions, filterOf, noteUnknownNames, withFilters } from '../filters.js';
import { examples, jsonOption, moment, refuseRepeats, wholeNumber } from '../options.js';
import { readPiped } from '../terminal/input.js';
import { note, print, printJson, printTable } from '../terminal/output.js';
import { noteNoService } from './bulk.js';

type Printing = Target & { json?: boolean };
type PauseOptions = Printing & { agent?: string; tool?: string; reason?: string; tenant?: string };

export function addOverviewCommands(program: Command): void {
  withFilters(
    connecting(program, 'failures')
      .description('List failed runs and failed calls, in groups that are alike')
      .option('-n, --limit <number>', 'how many groups', wholeNumber(1000, 1), 20)
      .addOption(jsonOption()),
    'failed',
  )
    .addHelpText('after', examples('perdure failures --since 12h'))
    .action((options: Printing & FilterOptions & { limit: number }) =>
      withService(options, async ({ client }) => {
        const filter = filterOf(options, 'failed');
        const page = await client.failures({ ...filter, limit: options.limit });
        if (page.data.length === 0) await noteUnknownNames(client, filter);
        if (options.json) return printJson(page.data);
        if (page.data.length === 0) return note('There are no such failures.');
        printTable(
          ['Runs', 'Failed', 'Agent', 'Code', 'Tool', 'First', 'Last', 'Message'],
          page.data.map(rowOf),
        );
        if (page.next_cursor) note('There are more groups. Raise --limit to see them.', 'dim');
      }),
    );

  connecting(program, 'pauses')
    .description('List the pauses')
    .addOption(jsonOption())
    .action((options: Printing) =>
      withService(options, async ({ client }) => {
        const pauses = await client.pauses();
        if (options.json) return printJson(pauses);
        if (pauses.length === 0) return note('Nothing is paused.');
        const rows = pauses.map((each) => [
          each.id,
          scopeOf(each),
          relativeTime(each.created_at),
          each.key,
          oneLine(each.reason ?? '', 60),
        ]);
        printTable(['Pause', 'Holds', 'Since', 'By', 'Reason'], rows);
      }),
    );

  connecting(program, 'usage')
    .description('List what models have cost by day, with rehearsals apart')
    .option('--since <when>', 'from that day in UTC: an age such as 7d, or a date (default: 30d)', moment)
    .option('-a, --agent <name>', 'of this agent')
    .option('--tenant <name>', 'for the operator: another tenant’s')
    .addOption(jsonOption())
    .action((options: Printing & { since?: string; agent?: string; tenant?: string }) =>
      withService(options, async ({ client }) => {
        const { since = moment('30d'), agent, tenant } = options;
        const rows = await client.usage({ from: since.slice(0, 10), agent, tenant });
        if (options.json) return printJson(rows);
        if (rows.length === 0) return note('No model was called in that time.');
        printUsage(
          'Real runs',
          rows.filter(({ rehearsal }) => !rehearsal),
        );
        printUsage(
          'Rehearsals and backtests',
          rows.filter(({ rehearsal }) => rehearsal),
        );
      }),
    );

  connecting(program, 'allowances')
    .description('List the limits on what tools do, with what is used of each')
    .option('--run <id>', 'also what this run, with its replays, has used')
    .option('--tenant <name>', 'for the operator: another tenant’s')
    .addOption(jsonOption())
    .action((options: Printing & { run?: string; tenant?: string }) =>
      withService(options, async ({ client }) => {
        const allowances = await client.allowances({ run_id: options.run, tenant: options.tenant });
        if (options.json) return printJson(allowances);
        if (allowances.length === 0) return note('The config has no allowances.');
        const rows = allowances.map(({ name, period, used, limit }) => [name, period, used ?? '', limit]);
        printTable(['Allowance', 'Per', 'Used', 'Limit'], rows);
      }),
    );
}

export function addPauseCommands(program: Command): void {
  refuseRepeats(connecting(program, 'pause'), 'agent', 'tool', 'tenant')
    .summary('Keep new steps from starting')
    .description(
      'Keep new steps from starting, approved or not. Steps in flight finish. With no run, agent or tool, it holds everything of your tenant.',
    )
    .argument('[run]', 'only this run, with its sub-agents')
    .option('-a, --agent <name>', 'only this agent’s runs')
    .option('--tool <name>', 'only calls of this tool; the name may end in "*"')
    .option('--reason <text>', 'shown on each run that it holds')
    .option('--tenant <name>', 'for the operator: another tenant, or "*" for all')
    .addOption(jsonOption())
    .addHelpText('after', examples('perdure pause --reason "bad deploy"', 'perdure pause --tool refund'))
    .action((run_id: string | undefined, options: PauseOptions) =>
      withService(options, async ({ client }) => {
        const { agent, tool, reason, tenant } = options;
        if (run_id?.startsWith('run_') === false)
          throw new Error(`"${run_id}" is not the id of a run. For a name, give --agent or --tool.`);
        const pause = await client.pause({ run_id, agent, tool, reason, tenant });
        if (options.json) return printJson(pause);
        print(pause.id);
        note(`Paused: ${scopeOf(pause)}. To go on: perdure resume ${pause.id}`);
      }),
    );

  connecting(program, 'resume')
    .description('Lift a pause')
    .argument('[pause...]', 'may be left out if there is just one')
    .option('--all', 'every pause that `perdure pauses` lists')
    .action((ids: string[], options: Target & { all?: boolean }) =>
      withService(options, async ({ client, isEmbedded }) => {
        const pauses = await choosePauses(client, ids, options.all);
        if (pauses.length === 0) return note('Nothing is paused.');
        for (const pause of pauses) {
          await client.resume(pause.id);
          note(`Lifted ${pause.id}, which held ${scopeOf(pause)}.`);
        }
        if (isEmbedded) noteNoService();
      }),
    );

  connecting(program, 'signal')
    .description('Send a signal to every run that waits for it, now or later')
    .argument('<name>')
    .argument('[data]', 'a JSON object or list, or else text; "-" reads it from standard input')
    .option('-k, --key <key>', 'which one, such as a build’s id')
    .option('--idempotency-key <key>', 'the same key sends it only once')
    .addOption(jsonOption())
    .addHelpText('after', examples(`perdure signal build.finished '{"passed": true}' --key 4711`))
    .action(sendSignal);
}

async function sendSignal(
  name: string,
  given: string | undefined,
  options: Printing & { key?: string; idempotencyKey?: string },
): Promise<void> {
  const data = dataOf(given === '-' ? await readPiped() : given);
  await withService(options, async ({ client, isEmbedded }) => {
    const sent = await client.signal(
      { name, key: options.key, data },
      { idempotencyKey: options.idempotencyKey },
    );
    if (options.json) printJson(sent);
    else print(`${sent.id} woke ${count(sent.woken, 'call')}.`);
    if (isEmbedded && sent.woken > 0) noteNoService();
  });
}

function dataOf(text: string | undefined): unknown {
  if (text === undefined || !/^\s*[[{]/.test(text)) return text;
  try {
    return parseJson(text);
  } catch (cause) {
    throw new Error(`The data starts like JSON, and is not: ${messageOf(cause)}.`, { cause });
  }
}

async function choosePauses(client: Perdure, ids: string[], all = false): Promise<Pause[]> {
  if (all && ids.length > 0) throw new Error('Give pauses or --all, and not both.');
  const pauses = await client.pauses();
  const unknown = ids.find((id) => !pauses.some((pause) => pause.id === id));
  if (unknown !== undefined)
    throw new Error(`There is no pause "${unknown}". \`perdure pauses\` lists them.`);
  if (ids.length > 0) return pauses.filter(({ id }) => ids.includes(id));
  if (all || pauses.length <= 1) return pauses;
  throw new Error(`There are ${pauses.length} pauses. Name one of \`perdure pauses\`, or give --all.`);
}

function scopeOf({ tenant, agent, tool, run_id }: Pause): string {
  const owner = tenant === '*' ? 'every tenant' : `the tenant ${tenant}`;
  const runs = [run_id, agent && `the agent ${agent}`].filter(Boolean).join(' under ');
  return `${tool === null ? 'every step' : `calls of ${tool}`} of ${runs ? `${runs}, of ` : ''}${owner}`;
}

function rowOf(group: FailureGroup): (string | number)[] {
  return [
    group.runs,
    count(group.count, group.kind),
    group.agent,
    group.code,
    oneLine(group.tool ?? '', 40),
    relativeTime(group.first_at),
    relativeTime(group.last_at),
    oneLine(group.message, 80),
  ];
}

function printUsage(title: string, rows: Usage[]): void {
  if (rows.length === 0) return;
  const costOfAll = (some: Usage[]) =>
    costOf({
      cost_usd: some.reduce((sum, { cost_usd }) => sum + cost_usd, 0),
      unpriced: some.some(({ unpriced_calls }) => unpriced_calls > 0),
    });
  print(`${title}: ${costOfAll(rows)}`, 'cyan');
  printTable(
    ['Day', 'Agent', 'Model', 'Calls', 'Tokens in', 'Tokens out', 'Cost'],
    rows.map((row) => [
      row.day,
      row.agent,
      row.model,
      row.model_calls,
      row.input_tokens,
      row.output_tokens,
      costOfAll([row]),
    ]),
  );
  print('');
}
