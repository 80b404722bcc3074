import { type Command, Option } from 'commander';
import { count, relativeTime } from '../../sdk/client/format.js';
import type { Approval, Decision, Perdure, Replayed } from '../../sdk/client/index.js';
import { note, print, printJson, printTable } from '../terminal/output.js';
import { type AttendOptions, EXIT_CODES, attend } from './attend.js';
import { type Connection, type Target, connecting, withService } from '../connect.js';
import { EXIT, dollars, examples, jsonObject, jsonOption, moment, wholeNumber } from '../options.js';
import { Effects } from '../../domain/run.js';

interface DecideOptions extends Target {
  arguments?: Record<string, unknown>;
  always?: boolean;
  answer?: string;
  done?: boolean;
  retry?: boolean;
  reason?: string;
  json?: boolean;
}

type BudgetOptions = Target & {
  maxUsd?: number;
  maxTurns?: number;
  maxTokens?: number;
  maxWorkingTime?: string;
};

interface ReplayOptions extends Target, AttendOptions {
  fromStep?: number;
  effects?: Effects;
  input?: string;
  maxUsd?: number;
  failed?: boolean;
  since?: string;
  errorCode?: string;
  agent?: string;
  dryRun?: boolean;
  perMinute?: number;
}

const APPROVAL = 'an approval, or a run that waits for just one';

export function addSteerCommands(program: Command): void {
  connecting(program, 'approve')
    .description('Let a call run, answer a question, or settle a call whose outcome is unknown')
    .argument('<id>', APPROVAL)
    .option('--arguments <json>', 'run the call with these instead', jsonObject)
    .option('--always', 'also allow this tool for the rest of the run')
    .option('--answer <text>', 'for a question')
    .option('--done', 'for an unknown outcome, or a call that was already made: it took effect')
    .option('--retry', 'for an unknown outcome: send the call again')
    .option('--reason <text>', 'for the audit trail')
    .addOption(jsonOption())
    .addHelpText(
      'after',
      examples('perdure approve run_…', `perdure approve apr_… --arguments '{"amount": 40}'`),
    )
    .action((id: string, options: DecideOptions) =>
      decide(id, options, (approval) => decisionToApprove(approval, options)),
    );

  connecting(program, 'deny')
    .description('Refuse a call, or give up on one whose outcome is unknown')
    .argument('<id>', APPROVAL)
    .option('--reason <text>', 'the model reads it')
    .addOption(jsonOption())
    .action((id: string, options: DecideOptions) =>
      decide(id, options, ({ kind }) => {
        if (kind === 'question')
          throw new Error(
            'That is a question. Answer it with `perdure approve --answer TEXT`, or cancel the run.',
          );
        return { decision: kind === 'tool_call' ? 'deny' : 'abandon', reason: options.reason };
      }),
    );

  connecting(program, 'cancel')
    .description('Cancel a run, with its sub-agents')
    .argument('<run>')
    .action((id: string, options: Target) =>
      withService(options, async ({ client }) => {
        const { last_event_id: after } = await client.cancel(id);
        for await (const _ of client.events(id, { after }));
        print(`${id} is ${(await client.run(id)).status}.`);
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

  connecting(program, 'replay')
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
    .option('-a, --agent <name>', 'the agent to go on with, as after a rename; with --failed, only its runs')
    .option('-d, --detach', 'do not wait for it')
    .addOption(jsonOption())
    .optionsGroup('In bulk:')
    .option('--failed', 'every failed run that has not been replayed')
    .option('--since <when>', 'that failed since then: an age such as 2h, or a date', moment)
    .option('--error-code <code>', 'with this error')
    .option('--per-minute <number>', 'how fast they start (default: 60)', wholeNumber(60_000, 1))
    .option('--dry-run', 'only list them')
    .addHelpText(
      'after',
      examples(
        'perdure replay run_… --from-step 7 --model large',
        'perdure replay --failed --since 2h --dry-run',
      ) + `\n${EXIT_CODES}`,
    )
    .action(replay);
}

function decisionToApprove(
  { kind, detail }: Approval,
  { reason, answer, done, retry, always, arguments: args }: DecideOptions,
): Decision {
  if (answer !== undefined) return { decision: 'answer', answer, reason };
  if (done && retry) throw new Error('Give --done or --retry, and not both.');
  if (done || retry) return { decision: done ? 'done' : 'retry', reason };
  if (kind === 'question') throw new Error('That is a question. Give --answer.');
  if (kind === 'unknown_outcome')
    throw new Error(`${detail} Find out whether it took effect, then give --done or --retry.`);
  return { decision: 'approve', arguments: args, for_rest_of_run: always, reason };
}

function decide(
  id: string,
  options: DecideOptions,
  decisionOn: (approval: Approval) => Decision,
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
  { client, isEmbedded }: Connection,
  runId: string,
  options: AttendOptions,
  release: () => Promise<void>,
): Promise<void> {
  const before = await client.run(runId);
  await release();
  if (!isEmbedded) return;
  const run = await client.run(runId);
  // Approvals that are still pending came in earlier events, so those are read again.
  await attend(client, run, {
    ...options,
    after: run.pending_approvals.length > 0 ? 0 : before.last_event_id,
  });
}

function replay(id: string | undefined, options: ReplayOptions): Promise<void> {
  const { fromStep, input, model, maxUsd, since, errorCode, agent, effects, dryRun, perMinute } = options;
  if (Boolean(id) === Boolean(options.failed)) throw new Error('Give either a run or --failed.');
  if (id && (since ?? errorCode ?? dryRun ?? perMinute))
    throw new Error('--since, --error-code, --per-minute and --dry-run go with --failed.');
  if (!id && (fromStep ?? input)) throw new Error('--from-step and --input are for one run.');
  if (!id && !since && !dryRun)
    throw new Error('Give --since, so that old failures are not replayed by accident.');
  const budget = maxUsd === undefined ? undefined : { max_usd: maxUsd };

  return withService(options, async ({ client, isEmbedded }) => {
    const changes = { model, budget, agent, effects };
    if (id) {
      const run = await client.replay(id, { ...changes, from_step: fromStep, input });
      return attend(client, run, { ...options, isOurs: true });
    }
    const filter = {
      ...changes,
      failed_after: since,
      error_code: errorCode,
      dry_run: dryRun,
      per_minute: perMinute,
    };
    const replayed: Replayed[] = [];
    for (let cursor: string | null | undefined; cursor !== null;) {
      const page = await client.replayFailed({ ...filter, limit: 1000, cursor });
      replayed.push(...page.data);
      cursor = page.next_cursor;
    }
    reportReplays(replayed, options);
    const started = replayed.flatMap(({ replay_id }) => replay_id ?? []);
    if (isEmbedded && started.length > 0) note(`Waiting for ${count(started.length, 'replay')}…`, 'dim');
    if (isEmbedded) for (const each of started) note(`${each} is ${(await client.wait(each)).status}.`);
    if (replayed.some(({ refusal }) => refusal)) process.exitCode = EXIT.failed;
  });
}

function reportReplays(replayed: Replayed[], { json }: ReplayOptions): void {
  if (json) return printJson(replayed);
  if (replayed.length === 0) return note('No failed run is left to replay.');
  const rows = replayed.map((each) => [
    each.run_id,
    each.agent,
    each.error.code,
    each.failed_at ? relativeTime(each.failed_at) : '',
    each.replay_id ?? each.refusal?.message ?? '(dry run)',
  ]);
  printTable(['Run', 'Agent', 'Error', 'Failed', 'Replay'], rows);
}
