// Every command, in the groups that --help and the reference show them in.
import { Command } from 'commander';
import { VERSION } from '../platform/service/process.js';
import { addAdminCommands } from './commands/admin.js';
import { addBacktestCommands } from './commands/backtest.js';
import { addChatCommand } from './commands/chat.js';
import { addInspectCommands } from './commands/inspect.js';
import { addOverviewCommands, addPauseCommands } from './commands/operate.js';
import { addRunCommands } from './commands/run.js';
import { addServiceCommands } from './commands/service.js';
import { addSteerCommands } from './commands/steer.js';
import { addTestingCommands } from './commands/testing.js';
import { examples } from './options.js';

export const program = new Command('perdure')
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
