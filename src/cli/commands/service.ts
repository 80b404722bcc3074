import { type Command, Option } from 'commander';
import type { ServeOptions } from '../../app/serve.js';
import { configOption, dataOption, examples, names, wholeNumber, jsonObject } from '../options.js';
import type { DoctorOptions } from '../setup/doctor.js';
import type { InitOptions } from '../setup/init.js';

// Each command's code is imported when it runs, so that other commands and --help start quickly.

export function addServiceCommands(program: Command): void {
  program
    .command('init')
    .description('Write a first perdure.yaml, from a few questions')
    .option('-m, --model <provider/name>', 'the model, such as ollama/qwen3')
    .option('--typescript', 'make a project with an agent and a tool in code, and a test')
    .option('-y, --yes', 'take the default for every question')
    .addHelpText('after', examples('perdure init', 'perdure init --model ollama/qwen3 --yes'))
    .action(async (options: InitOptions) => (await import('../setup/init.js')).init(options));

  program
    .command('schema')
    .description('Print the JSON Schema of perdure.yaml, with which editors complete and check it')
    .addHelpText('after', examples('perdure schema > perdure.schema.json'))
    .action(
      async () =>
        void process.stdout.write((await import('../../app/config/json-schema.js')).configSchemaText()),
    );

  program
    .command('doctor')
    .description('Check the config and this machine, and say how to mend what is wrong')
    .addOption(configOption())
    .addOption(dataOption())
    .addOption(new Option('--url <url>', 'check the service at this address instead').env('PERDURE_URL'))
    .option(
      '--call-models',
      'also make one small call, which is paid for, to each model that the config names',
    )
    .action(async (options: DoctorOptions) => (await import('../setup/doctor.js')).doctor(options));

  program
    .command('serve')
    .summary('Start the service and its console')
    .description('Start the API, the worker and, unless TEMPORAL_ADDRESS is set, a Temporal server')
    .showHelpAfterError('(With npm, flags follow two dashes: npm start -- --port 8000)')
    .addOption(configOption())
    .addOption(dataOption())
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
    .addOption(new Option('--with-parent').hideHelp())
    .addOption(new Option('--stand-ins <json>').argParser(jsonObject).hideHelp())
    .action(async (options: ServeOptions) =>
      (await import('../../app/serve.js')).serve(options, process.env),
    );

  program
    .command('backup')
    .description('Copy the database and the files into a folder, while the service runs or not')
    .argument('<folder>', 'a new or empty folder')
    .addOption(dataOption())
    .action(async (folder: string, { data }: { data: string }) => {
      await (await import('../backup.js')).backupCommand(folder, data, process.env);
    });

  program
    .command('restore')
    .summary('Fill an empty installation from a backup')
    .description('Fill an empty installation from a backup; runs that were live in it can then be replayed')
    .argument('[folder]', 'the backup')
    .addOption(dataOption())
    .option('--in-place', 'in place of a folder: make safe a database that you have restored by other means')
    .action(async (folder: string | undefined, options: { data: string; inPlace?: boolean }) => {
      await (await import('../backup.js')).restoreCommand(folder, options, process.env);
    });
}
