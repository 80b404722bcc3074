import type { Command } from 'commander';
import { count, oneLine, relativeTime } from '../../sdk/client/format.js';
import type { NewFeedback } from '../../sdk/client/index.js';
import type { Difference } from '../../domain/verification.js';
import type { EvalOptions } from '../eval/command.js';
import type { SaveOptions } from '../eval/save.js';
import { note, print, printJson, printTable, showPatch } from '../terminal/output.js';
import { type Target, connecting, withService } from '../connect.js';
import { EXIT, configOption, examples, jsonOption, repeated, share, wholeNumber } from '../options.js';

export function addTestingCommands(program: Command): void {
  program
    .command('verify')
    .summary('Check that recorded runs would go the same way under today’s config')
    .description(
      'Run recordings again under today’s config, with the recorded replies and results, and show the first step that differs. It needs no service, key or network.',
    )
    .argument('<recording...>', 'from `perdure export`')
    .addOption(configOption())
    .option('--model <provider/name>', 'as for `perdure serve`')
    .addOption(jsonOption())
    .addHelpText(
      'after',
      `${examples('perdure verify test/recordings/*.json')}\n\nExit codes: 0 all the same, 1 one differs, 2 a file or the config cannot be read.`,
    )
    .action(verify);

  connecting(program, 'eval')
    .description('Run a file of tasks across models, and check each answer')
    .argument('<file>', 'the tasks and their checks, in YAML')
    .option('-m, --model <name>', 'in place of the file’s models; may be repeated', repeated)
    .option('-a, --agent <name>', 'in place of the file’s agents')
    .option('--only <task>', 'the task of this name; may be repeated', repeated)
    .option('--repeat <number>', 'how often each task is run', wholeNumber(1000, 1))
    .option('--concurrency <number>', 'runs at once', wholeNumber(100, 1), 4)
    .option('--rehearse', 'make every run a rehearsal, whatever the file says')
    .option('--junit <file>', 'also write a JUnit report')
    .addOption(jsonOption())
    .addHelpText(
      'after',
      `${examples('perdure eval tasks.yaml -m small -m large --junit report.xml')}\n\nExit codes: 0 all passed, 1 some did not, 2 the file cannot be used.`,
    )
    .action(async (file: string, options: EvalOptions) =>
      (await import('../eval/command.js')).evaluate(file, options),
    );

  connecting(program, 'save')
    .summary('Save a run as a task for `perdure eval`')
    .description(
      'Save a run as a task for `perdure eval`, with checks from what it did, what approvers decided and its feedback.',
    )
    .argument('<run>')
    .requiredOption('--to <file>', 'the file of tasks, which is made or added to')
    .option('--name <name>', 'of the task (default: the start of its input)')
    .option('--with-context', 'keep the values of its context; a task that lacks them is not run')
    .addHelpText('after', examples('perdure save run_… --to tasks.yaml --name "late refund"'))
    .action(async (id: string, options: SaveOptions) =>
      (await import('../eval/save.js')).saveTask(id, options),
    );

  connecting(program, 'feedback')
    .description('Score a run, or list its scores')
    .argument('<run>')
    .option('--score <number>', 'from 0 (bad) to 1 (good)', share)
    .option('--comment <text>', 'what was right or wrong')
    .option('--actor <name>', 'who says so (default: the key’s name); it replaces what they said before')
    .addOption(jsonOption())
    .addHelpText(
      'after',
      examples('perdure feedback run_… --score 0 --comment "It refunded the shipping too"'),
    )
    .action(feedback);
}

function feedback(id: string, options: Target & Partial<NewFeedback> & { json?: boolean }): Promise<void> {
  const { score, comment, actor, json } = options;
  if (score === undefined && (comment ?? actor) !== undefined)
    throw new Error('Give --score, from 0 (bad) to 1 (good).');
  return withService(options, async ({ client }) => {
    if (score !== undefined) {
      const given = await client.giveFeedback(id, { score, comment, actor });
      return json ? printJson(given) : note(`${given.actor} has scored ${id} ${given.score}.`);
    }
    const all = await client.feedback(id);
    if (json) return printJson(all);
    if (all.length === 0) return note(`${id} has no feedback. To give some, add --score.`);
    printTable(
      ['Score', 'By', 'Given', 'Comment'],
      all.map((each) => [
        each.score,
        oneLine(each.actor, 40),
        relativeTime(each.created_at),
        oneLine(each.comment ?? '', 100),
      ]),
    );
  });
}

async function verify(
  files: string[],
  options: { config?: string; model?: string; json?: boolean },
): Promise<void> {
  const { verifyRecording } = await import('../../app/verify-recording.js');
  const results = [];
  for (const file of files) {
    const result = { file, ...(await verifyRecording(file, { ...options, env: process.env })) };
    results.push(result);
    if (options.json) continue;
    if (result.difference) await showDifference(file, result.difference);
    else print(`✓ ${file}: the same, over ${count(result.steps_compared, 'step')}`, 'green');
  }
  if (options.json) printJson(results);
  if (results.some(({ difference }) => difference)) process.exitCode = EXIT.failed;
}

async function showDifference(
  file: string,
  { step, agent, what, part, recorded, now }: Difference,
): Promise<void> {
  const { FILE_HEADERS_ONLY, createTwoFilesPatch } = await import('diff');
  print(
    `✗ ${file}: the ${what} differs ${step === null ? 'for' : `at step ${step} of`} ${agent} (${part})`,
    'red',
  );
  const options = { context: 3, timeout: 5000, headerOptions: FILE_HEADERS_ONLY };
  const patch = createTwoFilesPatch(
    'recorded',
    'now',
    `${recorded}\n`,
    `${now}\n`,
    undefined,
    undefined,
    options,
  );
  showPatch(patch ?? `-${recorded}\n+${now}`, print);
}
