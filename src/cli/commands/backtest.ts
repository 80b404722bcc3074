import { type Command, Option } from 'commander';
import { MAX_BACKTESTED, NewBacktest } from '../../domain/backtest.js';
import { relativeTime, usd } from '../../sdk/client/format.js';
import { type ReportOptions, awaitReport, presentReport, readReport } from '../backtest/attend.js';
import { describeTried } from '../../sdk/reports/figures.js';
import type { BacktestOptions } from '../backtest/start.js';
import { type Target, connecting, withService } from '../connect.js';
import { withFilters } from '../filters.js';
import { dollars, examples, jsonOption, refuseRepeats, repeated, share, wholeNumber } from '../options.js';
import { note, printJson, printTable } from '../terminal/output.js';

const EXIT_CODES = `
Exit codes: 0 passed; 1 too many runs changed or failed, the money ran out, or nothing was compared;
  2 the command could not be carried out; 3 the backtest has not ended; 4 it was cancelled.`;

function withReportOptions(command: Command): Command {
  return command
    .optionsGroup('The report:')
    .option('--tolerate <share>', 'pass if at most this share of runs changed or failed, such as 5%', share)
    .option('--full', 'list every run that differs, and not a few of each kind')
    .option('--junit <file>', 'also write a JUnit report')
    .addOption(jsonOption());
}

export function addBacktestCommands(program: Command): void {
  const config = new Option(
    '--service-config <file>',
    'its config, if one has to be started (default: ./perdure.yaml)',
  );
  const backtest = connecting(program, 'backtest', { config })
    .summary('See what a change would have done to past runs, without doing it')
    .description(
      'Rehearse past runs under a changed agent, and report what it would have done differently. Nothing outside the rehearsals is changed. Ctrl-C cancels it, and shows what it has found.',
    )
    .argument('[run...]', 'the runs; or give filters')
    .optionsGroup('What to try (default: each run’s agent as it is deployed):')
    .option('--config <file>', 'a config that is not deployed, or a part of one')
    .option('-a, --agent <name>', 'this agent, on its own runs unless you name others')
    .option('-m, --model <name>', 'another model')
    .option('--instructions <text>', 'added to the agent’s own')
    .optionsGroup('How:')
    .option('--max-usd <amount>', 'the most that the whole backtest may cost; required', dollars)
    .option('--dry-run', 'only estimate the cost')
    .addOption(
      new Option(
        '--reads <which>',
        'whether a read that the original did not make is made (default: live)',
      ).choices(NewBacktest.shape.reads.unwrap().options),
    )
    .option(
      '--play-out',
      'ask the model what it would do about a call that is newly denied, or no longer denied',
    )
    .option(
      '--ignore <tool[.argument]>',
      'it may differ without a run counting as changed; may be repeated',
      repeated,
    )
    .option('--control', 'also rerun the unchanged agent, to tell a change from chance')
    .option('--judge <model>', 'a model that compares the answers which differ')
    .option('--rubric <text>', 'with --judge: what makes one answer better than another')
    .option('-d, --detach', 'print the backtest’s id, and leave it running')
    .option('--demo', 'watch a backtest catch a bad change, with no key and no service');
  withFilters(withReportOptions(backtest), 'were submitted', ['agent', 'waiting-for', 'rehearsal'])
    .option('--from-agent <name>', 'of this agent (default: --agent)')
    .option('-n, --limit <number>', 'how many of the newest (default: 100)', wholeNumber(MAX_BACKTESTED, 1));
  refuseRepeats(backtest, 'config', 'model', 'instructions', 'from-agent', 'judge', 'rubric')
    .addHelpText(
      'after',
      examples(
        'perdure backtest --demo',
        'perdure backtest --config candidate.yaml --agent support --since 7d --max-usd 5',
        'perdure backtest --agent support --model small --control --judge large --max-usd 5',
        'perdure backtest --config candidate.yaml --corrected --max-usd 1',
      ) + `\n${EXIT_CODES}`,
    )
    .action(async (ids: string[], options: BacktestOptions & { demo?: boolean }) => {
      if (!options.demo) return (await import('../backtest/start.js')).backtest(ids, options);
      const given = Object.keys(options).filter((name) => backtest.getOptionValueSource(name) === 'cli');
      if (ids.length > 0 || given.length > 1) throw new Error('--demo goes by itself.');
      return (await import('../demo/backtest.js')).demonstrateBacktest();
    });

  addStoredCommands(program.command('backtests').description('List, show, cancel and delete backtests'));
}

function addStoredCommands(group: Command): void {
  connecting(group, 'list', { isDefault: true })
    .description('List backtests, newest first')
    .option('-n, --limit <number>', 'how many', wholeNumber(1000, 1), 20)
    .addOption(jsonOption())
    .action((options: Target & { limit: number; json?: boolean }) =>
      withService(options, async ({ client }) => {
        const { data, next_cursor } = await client.backtests({ limit: options.limit });
        if (options.json) return printJson(data);
        if (data.length === 0) return note('There are none.');
        const rows = data.map(({ summary, ...each }) => [
          each.id,
          each.status,
          summary.same,
          summary.changed,
          summary.failed,
          summary.not_run,
          usd(each.cost_usd),
          relativeTime(each.created_at),
          describeTried(each),
        ]);
        printTable(
          ['Backtest', 'Status', 'Same', 'Changed', 'Failed', 'Not run', 'Cost', 'Started', 'Tried'],
          rows,
        );
        if (next_cursor) note('There are more. Raise --limit to see them.', 'dim');
      }),
    );

  const show = connecting(group, 'show')
    .description('Show a backtest’s report, or what it has found so far')
    .argument('<backtest>')
    .option('-f, --follow', 'wait for its end; Ctrl-C leaves it running');
  withReportOptions(show)
    .addHelpText('after', EXIT_CODES)
    .action((id: string, options: Target & ReportOptions & { follow?: boolean }) =>
      withService(options, async ({ client }) =>
        presentReport(await (options.follow ? awaitReport(client, id) : readReport(client, id)), options),
      ),
    );

  connecting(group, 'cancel')
    .description('Cancel a backtest, keeping what it has found')
    .argument('<backtest>')
    .action((id: string, options: Target) =>
      withService(options, async ({ client }) => {
        await client.cancelBacktest(id);
        const { status } = await client.waitForBacktest(id);
        note(`${id} is ${status}. To see what it found: perdure backtests show ${id}`);
      }),
    );

  connecting(group, 'delete')
    .description('Delete a backtest that has ended, with its rehearsals')
    .argument('<backtest>')
    .action((id: string, options: Target) =>
      withService(options, async ({ client }) => {
        await client.deleteBacktest(id);
        note(`${id} is deleted.`);
      }),
    );
}
