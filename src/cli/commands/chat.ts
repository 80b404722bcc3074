import type { Command } from 'commander';
import { costOf, count, oneLine } from '../../sdk/client/format.js';
import {
  type Mode,
  type Perdure,
  PerdureError,
  type Run,
  type Upload,
  hasEnded,
} from '../../sdk/client/index.js';
import { chooseAgent, connecting, withService } from '../connect.js';
import { EXIT } from '../options.js';
import { showChanges } from '../project/apply.js';
import { isEdit } from '../project/changes.js';
import { follow, printOutput } from '../terminal/follow.js';
import { Input, isInteractive } from '../terminal/input.js';
import { note, print, printTable } from '../terminal/output.js';
import { cancellingOnInterrupt } from '../terminal/interrupt.js';
import { reportOn } from './attend.js';
import { type TaskOptions, submissionOf, uploadsOf, withTaskOptions } from './run.js';

const COMMANDS = {
  model: ['[NAME]', 'show the model, or use another from the next message on'],
  mode: ['[plan|build|build-unsafe]', 'show or set what code may touch'],
  diff: ['', 'show the latest changes to the files'],
  undo: ['', 'take those changes back; again for the ones before'],
  cost: ['', 'show what this thread has cost'],
  skills: ['', 'list the skills'],
  cmds: ['', 'list these commands'],
  restart: ['', 'start a new thread, with no transcript and no files'],
  exit: ['', 'leave; so does Ctrl-D'],
} satisfies Record<string, [argument: string, meaning: string]>;

const MODES: Mode[] = ['plan', 'build', 'build-unsafe'];
const commandRows = () =>
  Object.entries(COMMANDS).map(([name, [argument, meaning]]) => [`/${name} ${argument}`, meaning]);

export function addChatCommand(program: Command): void {
  const help = commandRows().map(([name = '', meaning]) => `  ${name.padEnd(33)}${meaning}`);
  withTaskOptions(connecting(program, 'chat'))
    .summary('Talk with an agent in one thread')
    .description(
      'Talk with an agent in one thread. A line typed while it works steers it, and Ctrl-C cancels what it is doing.',
    )
    .addHelpText('after', `\nIn the chat:\n${help.join('\n')}`)
    .action(async (options: TaskOptions) => {
      const uploads = await uploadsOf(options);
      await withService({ ...options, mayCreate: true }, async ({ client }) => {
        const agent =
          options.agent ??
          (options.thread && (await client.runs({ thread_id: options.thread, limit: 1 })).data[0]?.agent);
        await new Chat(client, await chooseAgent(client, agent), { ...options }, uploads).converse();
      });
    });
}

class Chat {
  readonly #input = new Input();
  /** Runs whose changes have been taken back. */
  readonly #undone = new Set<string>();

  constructor(
    private readonly client: Perdure,
    private readonly agent: string,
    private readonly options: TaskOptions,
    /** Files to send with the next message. */
    private uploads: Upload[],
  ) {}

  async converse(): Promise<void> {
    note(`Talking with ${this.agent}. /cmds lists the commands.`, 'dim');
    try {
      for (let line; (line = (await this.#input.ask('> '))?.trim()) !== undefined;) {
        // A path such as /etc/hosts is no command.
        const [, name, argument = ''] = /^\/([a-z]+)(?:\s+(.*))?$/i.exec(line) ?? [];
        if (name === 'exit' || name === 'quit') break;
        if (name) await this.#runCommand(name.toLowerCase(), argument).catch(reportRefusal);
        else if (line) await this.#say(line).catch(reportRefusal);
      }
      if (this.options.thread) note(`To go on later: perdure chat --thread ${this.options.thread}`, 'dim');
    } finally {
      this.#input.close();
    }
  }

  async #say(text: string): Promise<void> {
    const { client, options } = this;
    // The user has moved on from any run that was left waiting.
    const submission = {
      ...submissionOf(options),
      agent: this.agent,
      input: text,
      on_busy: 'interrupt' as const,
    };
    const { id, thread_id } = await client.submit(submission, { uploads: this.uploads });
    options.thread = thread_id;
    this.uploads = [];
    this.#input.onStrayLine = (line) => line.trim() && void client.steer(id, line).catch(reportRefusal);
    const followed = await cancellingOnInterrupt(
      () => client.cancel(id),
      () => follow(client, id, { input: this.#input, staysThroughHolds: isInteractive() }),
    );
    this.#input.onStrayLine = undefined;
    printOutput(followed);
    if (followed.run.status === 'completed') return;
    await reportOn(client, followed.run);
    if (!isInteractive()) process.exitCode = hasEnded(followed.run) ? EXIT.failed : EXIT.waiting;
  }

  async #runCommand(name: string, argument: string): Promise<void> {
    const { client, options } = this;
    switch (name) {
      case 'model':
        if (argument) options.model = argument;
        return print(
          options.model ?? (await client.agents()).find((each) => each.name === this.agent)?.model ?? '',
        );
      case 'mode':
        return this.#mode(argument);
      case 'diff':
      case 'undo':
        return this.#files(name);
      case 'cost': {
        const runs = await this.#runs();
        const sum = (of: keyof Omit<Run['usage'], 'estimated' | 'unpriced'>) =>
          runs.reduce((total, { usage }) => total + usage[of], 0);
        const cost = costOf({
          cost_usd: sum('cost_usd'),
          unpriced: runs.some(({ usage }) => usage.unpriced),
        });
        return print(
          `${cost} for ${count(sum('model_calls'), 'model call')}: ${count(sum('input_tokens'), 'token')} in, ${sum('output_tokens').toLocaleString('en')} out`,
        );
      }
      case 'skills': {
        const skills = (await client.skills()).filter(({ status }) => status === 'available');
        return printTable(
          ['Skill', 'For'],
          skills.map((skill) => [skill.name, oneLine(skill.description ?? '', 80)]),
        );
      }
      case 'restart':
        options.thread = undefined;
        return print('The next message starts a new thread.');
      case 'cmds':
      case 'help':
        return printTable(['Command', 'Does'], commandRows());
      default:
        return note(`There is no command /${name}. /cmds lists them.`, 'red');
    }
  }

  async #mode(argument: string): Promise<void> {
    const { client, options } = this;
    const mode = MODES.find((each) => each === argument.toLowerCase());
    if (argument && !mode) return note(`There is no mode "${argument}" (known: ${MODES.join(', ')}).`, 'red');
    if (mode && options.thread) await client.setMode(options.thread, mode);
    options.mode = mode ?? options.mode;
    print(
      options.mode ?? (options.thread && (await client.thread(options.thread)).mode) ?? 'the agent’s own',
    );
  }

  async #files(command: 'diff' | 'undo'): Promise<void> {
    for (const run of await this.#runs()) {
      const files = this.#undone.has(run.id) ? [] : (await this.client.diff(run.id)).filter(isEdit);
      if (files.length === 0) continue;
      if (command === 'diff') return showChanges(files, print);
      await this.client.undo(run.thread_id, { run_id: run.id, step: 0 });
      this.#undone.add(run.id);
      return print(`Took back the changes to ${files.map(({ path }) => path).join(', ')}.`);
    }
    print('No file has been changed.');
  }

  /** Newest first. */
  async #runs(): Promise<Run[]> {
    return this.options.thread ? this.client.all('/v1/runs', { thread_id: this.options.thread }) : [];
  }
}

/** A refusal is no reason to end the conversation. */
function reportRefusal(error: unknown): void {
  if (!(error instanceof PerdureError)) throw error;
  note(error.message, 'red');
  if (!isInteractive()) process.exitCode = EXIT.error;
}
