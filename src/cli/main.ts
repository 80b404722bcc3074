#!/usr/bin/env node
import { Command, CommanderError } from 'commander';
import { readEnv } from '../app/env.js';
import { messageOf } from '../domain/text.js';
import { VERSION } from '../platform/service/process.js';
import { addAdminCommands } from './commands/admin.js';
import { addBacktestCommands } from './commands/backtest.js';
import { addChatCommand } from './commands/chat.js';
import { addInspectCommands } from './commands/inspect.js';
import { addOverviewCommands, addPauseCommands } from './commands/operate.js';
import { EXIT, examples } from './options.js';
import { addRunCommands } from './commands/run.js';
import { addServiceCommands } from './commands/service.js';
import { addSteerCommands } from './commands/steer.js';
import { addTestingCommands } from './commands/testing.js';
import { note } from './terminal/output.js';

const program = new Command('perdure')
  .description('Durable runs of AI agents')
  .version(VERSION)
  .exitOverride()
  .showHelpAfterError('(--help lists the options)')
  .addHelpText(
    'after',
    examples('perdure init', 'perdure run "Plan my week"', 'perdure serve', 'perdure COMMAND --help'),
  );

addChatCommand(program.commandsGroup('Give work:'));
addRunCommands(program);
addInspectCommands(program.commandsGroup('Look at runs:'));
addOverviewCommands(program);
addSteerCommands(program.commandsGroup('Act on runs:'));
addPauseCommands(program);
addBacktestCommands(program.commandsGroup('Test agents:'));
addTestingCommands(program);
addServiceCommands(program.commandsGroup('Set up and operate:'));
addAdminCommands(program);

// The AWS SDK would print a notice about its own later versions among our JSON lines.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';
// A reader such as `head` may leave early.
process.stdout.on('error', () => undefined);
try {
  // Users' code and the SDKs read their settings from process.env.
  Object.assign(process.env, readEnv());
  await program.parseAsync();
} catch (error) {
  if (!(error instanceof CommanderError)) note(`perdure: ${messageOf(error)}`);
  // Other commands use 1 for a failed run or check, so their own errors exit with 2.
  const code = ['serve', 'backup', 'restore'].includes(program.args[0] ?? '') ? EXIT.failed : EXIT.error;
  process.exitCode = error instanceof CommanderError && error.exitCode === 0 ? EXIT.ok : code;
}
// A user's middleware or strategy may have left a timer or a socket behind.
process.stdout.write('', () => process.stderr.write('', () => process.exit()));
