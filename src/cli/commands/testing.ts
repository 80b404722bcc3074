import type { Command } from 'commander';
import { count } from '../../sdk/client/format.js';
import type { Difference } from '../../domain/verification.js';
import type { EvalOptions } from '../eval/command.js';
import { print, printJson, showPatch } from '../terminal/output.js';
import { connecting } from '../connect.js';
import { EXIT, configOption, examples, jsonOption, repeated, wholeNumber } from '../options.js';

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
    .option('--only <task>', 'the task of this name; may be repeated', repeated)
    .option('--repeat <number>', 'how often each task is run', wholeNumber(1000, 1))
    .option('--concurrency <number>', 'runs at once', wholeNumber(100, 1), 4)
    .option('--junit <file>', 'also write a JUnit report')
    .addOption(jsonOption())
    .addHelpText(
      'after',
      `${examples('perdure eval tasks.yaml -m small -m large --junit report.xml')}\n\nExit codes: 0 all passed, 1 some did not, 2 the file cannot be used.`,
    )
    .action(async (file: string, options: EvalOptions) =>
      (await import('../eval/command.js')).evaluate(file, options),
    );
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
