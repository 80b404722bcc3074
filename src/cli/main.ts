#!/usr/bin/env node
import { Command, InvalidArgumentError, Option } from 'commander';
import { messageOf } from '../domain/text.js';
import type { ServeOptions } from './serve.js';
import { VERSION } from './version.js';
import { readEnv } from './env.js';

function wholeNumber(max: number) {
  return (text: string) => {
    if (!/^\d+$/.test(text) || Number(text) > max)
      throw new InvalidArgumentError(`Expected a number from 0 to ${max}.`);
    return Number(text);
  };
}

function names(text: string, earlier: string[] = []): string[] {
  const given = text.split(',').map((name) => name.trim());
  if (!given.every((name) => /^[\w-]{1,64}$/.test(name)))
    throw new InvalidArgumentError('Expected names of letters, digits, "_" or "-".');
  return [...earlier, ...given];
}

const program = new Command('perdure').description('Durable runs of AI agents').version(VERSION);

program
  .command('serve')
  .description('Start the API, the worker and, unless TEMPORAL_ADDRESS is set, a Temporal server')
  .showHelpAfterError('(With npm, flags follow two dashes: npm start -- --port 8000)')
  .option('--config <file>', 'the config file (default: ./perdure.yaml, if there is one)')
  .option('--data <folder>', 'where state is kept', './.perdure')
  .option('--model <provider/name>', 'the model of the agent "default", such as ollama/qwen3')
  .option('--host <address>', 'the address to listen on', '127.0.0.1')
  .option('--port <number>', 'the port to listen on', wholeNumber(65_535), 7860)
  .addOption(
    new Option('--role <role>', 'what this process does').choices(['all', 'api', 'worker']).default('all'),
  )
  .option(
    '--pool <names>',
    'the pools of agents that this worker runs, with commas between (default: default)',
    names,
  )
  .option(
    '--drain <seconds>',
    'how long steps in flight may take to finish after SIGTERM',
    wholeNumber(86_400),
    25,
  )
  .option(
    '--temporal-ui <port>',
    'serve the embedded Temporal server’s web UI on this loopback port',
    wholeNumber(65_535),
  )
  .action(async (options: ServeOptions) => {
    // Loaded late, so that --help is quick.
    const { serve } = await import('./serve.js');
    await serve(options, process.env);
  });

program
  .command('backup')
  .description('Copy the database and the files into a folder, while the service runs or not')
  .argument('<folder>', 'a new or empty folder')
  .option('--data <folder>', 'where state is kept', './.perdure')
  .action(async (folder: string, { data }: { data: string }) => {
    await (await import('./backup.js')).backupCommand(folder, data, process.env);
  });

program
  .command('restore')
  .description('Fill an empty installation from a backup; runs that were live in it can then be replayed')
  .argument('[folder]', 'the backup')
  .option('--data <folder>', 'where state is kept', './.perdure')
  .option('--in-place', 'in place of a folder: make safe a database that you have restored by other means')
  .action(async (folder: string | undefined, options: { data: string; inPlace?: boolean }) => {
    await (await import('./backup.js')).restoreCommand(folder, options, process.env);
  });

// Users' tools and the SDKs look there.
Object.assign(process.env, readEnv());
// The AWS SDK would print a notice about its own later versions among our JSON lines.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';
try {
  await program.parseAsync();
} catch (error) {
  console.error(`perdure: ${messageOf(error)}`);
  process.exitCode = 1;
}
// A user's tool module may have left a timer or a socket behind.
process.stderr.write('', () => process.exit());
