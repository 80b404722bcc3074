import { type Command, Option } from 'commander';
import { ApprovalKind } from '../../domain/approval.js';
import { Effects } from '../../domain/run.js';
import type { Approval, Decision, Perdure } from '../../sdk/client/index.js';
import { type Connection, type Target, connecting, withService } from '../connect.js';
import { type FilterOptions, filterOf, isFiltered, withFilters } from '../filters.js';
import { dollars, examples, jsonObject, jsonOption, rehearseOption, wholeNumber } from '../options.js';
import { note, print, printJson } from '../terminal/output.js';
import { type AttendOptions, EXIT_CODES, attend } from './attend.js';
import { cancelMany, decideMany, replayMany } from './bulk.js';

interface BulkOptions extends Target, FilterOptions {
  dryRun?: boolean;
  json?: boolean;
}

interface DecideOptions extends BulkOptions {
  arguments?: Record<string, unknown>;
  always?: boolean;
  answer?: string;
  done?: boolean;
  retry?: boolean;
  reason?: string;
  tool?: string;
  kind?: ApprovalKind;
}

type BudgetOptions = Target & {
  maxUsd?: number;
  maxTurns?: number;
  maxTokens?: number;
  maxWorkingTime?: string;
};

interface ReplayOptions extends BulkOptions, AttendOptions {
  fromStep?: number;
  effects?: Effects;
  input?: string;
  maxUsd?: number;
  failed?: boolean;
  rehearse?: boolean;
  perMinute?: number;
}

const APPROVAL = 'approvals, or runs that wait for just one; or give filters';

const dryRunOption = () => new Option('--dry-run', 'only list them');

function withApprovalFilters(command: Command): Command {
  return withFilters(command.addOption(dryRunOption()), 'were submitted')
    .option('--tool <name>', 'only their approvals of this tool')
    .addOption(
      new Option('--kind <kind>', 'only their approvals of this kind').choices(ApprovalKind.options),
    );
}

export function addSteerCommands(program: Command): void {
  const approve = connecting(program, 'approve')
    .description('Let a call run, answer a question, or settle a call whose outcome is unknown')
    .argument('[id...]', APPROVAL)
    .option('--arguments <json>', 'run the call with these instead', jsonObject)
    .option('--always', 'also allow this tool for the rest of the run')
    .option('--answer <text>', 'for a question')
    .option('--done', 'for an unknown outcome, or a call that was already made: it took effect')
    .option('--retry', 'for an unknown outcome: send the call again')
    .option('--reason <text>', 'for the audit trail')
    .addOption(jsonOption());
  withApprovalFilters(approve)
    .addHelpText(
      'after',
      examples(
        'perdure approve run_…',
        `perdure approve apr_… --arguments '{"amount": 40}'`,
        'perdure approve --tool refund --agent support --dry-run',
      ),
    )
    .action((ids: string[], options: DecideOptions) =>
      decide(ids, options, (approval) => decisionToApprove(approval, options)),
    );

  const deny = connecting(program, 'deny')
    .description('Refuse a call, or give up on one whose outcome is unknown')
    .argument('[id...]', APPROVAL)
    .option('--reason <text>', 'the model reads it')
    .addOption(jsonOption());
  withApprovalFilters(deny).action((ids: string[], options: DecideOptions) =>
    decide(ids, options, ({ kind }) => {
      if (kind === 'question')
        throw new Error(
          'That is a question. Answer it with `perdure approve --answer TEXT`, or cancel the run.',
        );
      return { decision: kind === 'tool_call' ? 'deny' : 'abandon', reason: options.reason };
    }),
  );

  const cancelling = connecting(program, 'cancel')
    .description('Cancel a run with its sub-agents, or every live run that matches')
    .argument('[run]')
    .addOption(dryRunOption())
    .addOption(jsonOption());
  withFilters(cancelling, 'were submitted')
    .option('--all', 'every live run')
    .addHelpText(
      'after',
      examples('perdure cancel run_…', 'perdure cancel --agent support --since 1h --dry-run'),
    )
    .action(cancel);

  connecting(program, 'withdraw')
    .description('Take back what was allowed for the rest of a run')
    .argument('<run>')
    .argument('[tool]', 'default: every tool')
    .action((id: string, tool: string | undefined, options: Target) =>
      withService(options, async ({ client }) => {
        await client.withdrawGrants(id, tool);
        note(`${tool ?? 'No tool'} is ${tool ? 'no longer ' : ''}allowed for the rest of the run.`);
      }),
    );

  connecting(program, 'budget')
    .description('Set a live run’s limits; one that is paused goes on')
    .argument('<run>')
    .option('--max-usd <amount>', 'in all, with what is spent', dollars)
    .option('--max-turns <number>', 'in all', wholeNumber(1_000_000, 1))
    .option('--max-tokens <number>', 'in all', wholeNumber(Number.MAX_SAFE_INTEGER, 1))
    .option('--max-working-time <duration>', 'in all, such as 2h')
    .action((id: string, options: BudgetOptions) =>
      withService(options, async (connection) => {
        const { root_run_id } = await connection.client.run(id);
        await resumeAndAttend(connection, root_run_id, {}, async () => {
          await connection.client.setBudget(id, {
            max_usd: options.maxUsd,
            max_turns: options.maxTurns,
            max_tokens: options.maxTokens,
            max_working_time: options.maxWorkingTime,
          });
          note('The limits are set.');
        });
      }),
    );

  const replaying = connecting(program, 'replay')
    .description('Start a new run from the steps of an earlier one, or do so for every run that failed')
    .argument('[run]')
    .option(
      '--from-step <number>',
      'the first step to do again (default: the first that did not finish)',
      wholeNumber(2 ** 31 - 1, 1),
    )
    .option('--input <text>', 'a message for the first new model call')
    .option('-m, --model <name>', 'another model')
    .option('--max-usd <amount>', 'the most that each replay may cost', dollars)
    .addOption(
      new Option(
        '--effects <what>',
        'for an external call that has already been made (default: ask)',
      ).choices(Effects.options),
    )
    .addOption(rehearseOption())
    .option('-d, --detach', 'do not wait for it')
    .addOption(jsonOption())
    .optionsGroup('In bulk:')
    .option('--failed', 'every failed run that has not been replayed')
    .option('--per-minute <number>', 'how fast they start (default: 60)', wholeNumber(60_000, 1))
    .addOption(dryRunOption());
  withFilters(replaying, 'failed')
    .addHelpText(
      'after',
      `
With one run, --agent is the agent to go on with, as after a rename.
--failed-tool replays each run, completed or not, from that tool's first failed call.
With --status cancelled, --since and --until are about when the runs were submitted.`,
    )
    .addHelpText(
      'after',
      examples(
        'perdure replay run_… --from-step 7 --model large',
        'perdure replay --failed --since 2h --dry-run',
        'perdure replay --failed-tool refund --since 12h',
      ) + `\n${EXIT_CODES}`,
    )
    .action(replay);
}

type Asked = Pick<Approval, 'kind' | 'detail'>;

function decisionToApprove(
  { kind, detail }: Asked,
  { reason, answer, done, retry, always, arguments: args }: DecideOptions,
): Decision {
  if (answer !== undefined) return { decision: 'answer', answer, reason };
  if (done && retry) throw new Error('Give --done or --retry, and not both.');
  if (done || retry) return { decision: done ? 'done' : 'retry', reason };
  if (kind === 'question') throw new Error('That is a question. Give --answer.');
  if (kind === 'unknown_outcome')
    throw new Error(
      `${detail ?? 'The outcome is unknown.'} Find out whether it took effect, then give --done or --retry.`,
    );
  return { decision: 'approve', arguments: args, for_rest_of_run: always, reason };
}

function cancel(id: string | undefined, options: BulkOptions & { all?: boolean }): Promise<void> {
  const { all, dryRun, json, status } = options;
  if (id !== undefined && (isFiltered(options) || all || dryRun))
    throw new Error('Filters, --all and --dry-run go without a run.');
  if (id === undefined && !isFiltered(options) && !all && !dryRun)
    throw new Error('Give a run, a filter, or --all to cancel every live run.');
  if (status === 'completed' || status === 'failed' || status === 'cancelled')
    throw new Error(`A run that is ${status} has ended, and cannot be cancelled.`);
  return withService(options, async (connection) => {
    const request = { ...filterOf(options, 'were submitted'), status, all, dry_run: dryRun };
    if (id === undefined) return cancelMany(connection, request, json);
    await connection.client.cancel(id);
    const run = await connection.client.wait(id, { stopFor: [] });
    if (json) printJson(run);
    else print(`${id} is ${run.status}.`);
  });
}

function decide(
  ids: string[],
  options: DecideOptions,
  decisionOn: (asked: Asked) => Decision,
): Promise<void> {
  const { tool, kind, dryRun } = options;
  const [id, ...others] = ids;
  const hasFilters = isFiltered(options) || (tool ?? kind) !== undefined;
  if (id !== undefined && hasFilters) throw new Error('Give approvals or filters, and not both.');
  if (id === undefined && !hasFilters && !dryRun)
    throw new Error('Give an approval, a run that waits for one, or a filter such as --tool.');
  if (id !== undefined && others.length === 0 && !dryRun) return decideOne(id, options, decisionOn);
  if (options.arguments) throw new Error('--arguments is for one approval, and no dry run.');

  return withService(options, async (connection) => {
    const named: Approval[] = [];
    for (const each of ids) named.push(await findApproval(connection.client, each));
    const which =
      named.length > 0
        ? { approval_ids: named.map((approval) => approval.id) }
        : { ...filterOf(options, 'were submitted'), tool, kind };
    const decision = decisionOn(named[0] ?? { kind: kind ?? 'tool_call', detail: null });
    await decideMany(connection, { ...decision, ...which, dry_run: dryRun }, options.json);
  });
}

function decideOne(
  id: string,
  options: DecideOptions,
  decisionOn: (asked: Asked) => Decision,
): Promise<void> {
  return withService(options, async (connection) => {
    const { client } = connection;
    const approval = await findApproval(client, id);
    await resumeAndAttend(connection, (await client.run(approval.run_id)).root_run_id, options, async () => {
      const decision = decisionOn(approval);
      const decided = await client.decide(approval.id, decision);
      if (options.json && !connection.isEmbedded) printJson(decided);
      else note(`${decision.decision}: ${approval.tool} of ${approval.run_id}`);
    });
  });
}

async function findApproval(client: Perdure, id: string): Promise<Approval> {
  if (!id.startsWith('run_')) return client.approval(id);
  const [only, ...others] = (await client.run(id)).pending_approvals;
  if (!only) throw new Error(`${id} waits for no approval.`);
  if (others.length > 0)
    throw new Error(`${id} waits for several approvals. Give one of: ${[only, ...others].join(', ')}`);
  return client.approval(only);
}

/** Calls `release` to unblock the run. If the service stops with this command, it then follows the run. */
async function resumeAndAttend(
  connection: Connection,
  runId: string,
  options: AttendOptions,
  release: () => Promise<void>,
): Promise<void> {
  const { client, isEmbedded } = connection;
  const before = await client.run(runId);
  await release();
  if (!isEmbedded) return;
  const run = await client.run(runId);
  // Approvals that are still pending came in earlier events, so those are read again.
  await attend(connection, run, {
    ...options,
    after: run.pending_approvals.length > 0 ? 0 : before.last_event_id,
  });
}

function replay(id: string | undefined, options: ReplayOptions): Promise<void> {
  const { fromStep, input, model, maxUsd, since, agent, effects, dryRun, perMinute, failed, failedTool } =
    options;
  const { rehearse } = options;
  const changes = { model, effects, budget: maxUsd === undefined ? undefined : { max_usd: maxUsd } };
  if (id !== undefined) {
    if (failed || dryRun || perMinute || isFiltered({ ...options, agent: undefined }))
      throw new Error('--failed, --per-minute, --dry-run and filters go without a run.');
    return withService(options, async (connection) => {
      const run = await connection.client.replay(id, {
        ...changes,
        agent,
        from_step: fromStep,
        input,
        rehearse,
      });
      return attend(connection, run, { ...options, isOurs: true });
    });
  }

  if (rehearse) throw new Error('--rehearse is for one run. To rehearse many, use `perdure backtest`.');
  if (failed && (options.status ?? 'failed') !== 'failed')
    throw new Error('Give --failed or --status, and not both.');
  const status = failed ? 'failed' : options.status;
  if ((status ?? failedTool) === undefined)
    throw new Error('Give a run, --failed, --failed-tool or --status.');
  if ((fromStep ?? input) !== undefined) throw new Error('--from-step and --input are for one run.');
  if (!since && !dryRun) throw new Error('Give --since, so that old failures are not replayed by accident.');
  const filter = filterOf(options, status === 'failed' || failedTool ? 'failed' : 'were submitted');
  const request = { ...filter, ...changes, status, dry_run: dryRun, per_minute: perMinute };
  return withService(options, (connection) => replayMany(connection, request, options.json));
}
