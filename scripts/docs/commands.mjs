// docs/reference/commands.md, from the same definitions as `perdure --help`.
import { block, code, linkTo, paragraphs, sentence, table } from './markdown.mjs';

const INTRO = `# Command reference

This page lists every \`perdure\` command with its arguments and options, as \`perdure COMMAND --help\` does. [The guide](../guides/cli.md) shows how to install the command and use it, and lists its exit codes.

\`\`\`sh
perdure run "Summarise this" --file report.txt --max-usd 0.50
perdure runs --status failed --since 2h
\`\`\`

An argument in \`<angle brackets>\` is required, and one in \`[square brackets]\` is optional. \`<run>\` is the id of a run.`;

/** By the groups of `perdure --help`. */
const GROUPS = {
  'Give work': {
    about:
      'Start a run or a chat, and get its files back. See [the guide](../guides/cli.md#working-on-a-project).',
    example: 'perdure run "Make the tests pass" --workdir .',
  },
  'Look at runs': {
    about: 'Find runs, and see what they did, cost and wait for. See [A bad night](../guides/bad-night.md).',
    example: 'perdure show run_… --follow',
  },
  'Act on runs': {
    about:
      'Decide, stop or repeat what runs do. See [Approvals](../guides/approvals.md), [Budgets](../guides/limits.md), [Replay](../concepts/replay.md) and [Waits](../guides/waits.md).',
    example: 'perdure approve run_…',
  },
  'Test agents': {
    about:
      'Check a change before you deploy it. See [Backtests](../guides/backtests.md) and [Testing agents](../guides/agent-tests.md).',
    example: 'perdure backtest --demo',
  },
  'Set up and operate': {
    about:
      'Configure, run and look after a service. See [Running the service](../guides/service.md), [Operations](../guides/operations.md), [Models](../guides/models.md), [Tenants](../guides/tenants.md) and [Secrets](../guides/secrets.md).',
    example: 'perdure init && perdure doctor && perdure serve',
  },
};

const optionsOf = (command) => command.options.filter(({ hidden }) => !hidden);
const groupOf = (heading) => heading?.replace(/:$/, '');
const capitalised = (text) => text.replace(/^[a-z]/, (letter) => letter.toUpperCase());
const nameOf = (command) => (command.parent ? `${nameOf(command.parent)} ${command.name()}` : command.name());

export function commandsPage(program) {
  const unplaced = program.commands.find((command) => !GROUPS[groupOf(command.helpGroup())]);
  if (unplaced) throw new Error(`Add the group of "${unplaced.name()}" to scripts/docs/commands.mjs.`);
  const commandsIn = (title) => program.commands.filter((command) => groupOf(command.helpGroup()) === title);

  // The options that many commands share are listed once, as `perdure runs` has them.
  const runs = optionsOf(program.commands.find((command) => command.name() === 'runs'));
  const sets = [
    {
      title: 'Service options',
      about: 'These say [which service](../guides/cli.md#which-service) a command talks to.',
      options: runs.filter(({ helpGroupHeading }) => helpGroupHeading === 'Which service:'),
    },
    {
      title: 'Run filters',
      about: 'These choose [many runs](../guides/cli.md#many-runs). A run must match all that are given.',
      options: runs.filter(
        ({ helpGroupHeading }) => helpGroupHeading && helpGroupHeading !== 'Which service:',
      ),
    },
  ];
  const index = Object.keys(GROUPS).map(
    (title) =>
      `- **${title}:** ${commandsIn(title)
        .map((command) => linkTo(code(nameOf(command))).replace('`perdure ', '`'))
        .join(', ')}`,
  );
  return paragraphs(
    INTRO,
    index.join('\n'),
    Object.entries(GROUPS).map(([title, { about, example }]) => [
      `## ${title}`,
      about,
      block('sh', example),
      commandsIn(title).map((command) => describeCommand(command, sets, '###')),
    ]),
    '## Shared options',
    sets.map(({ title, about, options }) => [`### ${title}`, about, optionTable(options.map(optionRow))]),
  );
}

function describeCommand(command, sets, level) {
  const options = optionsOf(command);
  const has = ({ flags }) => options.some((option) => option.flags === flags);
  const shared = sets.filter((set) => set.options.every(has));
  const isShared = ({ flags, description }) =>
    shared.some((set) =>
      set.options.some((option) => option.flags === flags && option.description === description),
    );
  const rows = [
    ...command.registeredArguments
      .filter(({ description }) => description)
      .map((argument) => [
        code(argument.required ? `<${argument.name()}>` : `[${argument.name()}]`),
        '',
        sentence(capitalised(argument.description)),
      ]),
    ...options.filter((option) => !isShared(option)).map(optionRow),
  ];
  const { examples, notes } = afterHelp(command);
  const links = shared.map(({ title }) => `the ${linkTo(title.toLowerCase())}`);
  return [
    `${level} ${code(nameOf(command))}`,
    sentence(command.description()),
    command.commands.length === 0 &&
      block('sh', [`${nameOf(command)} ${command.usage()}`, ...examples].join('\n')),
    optionTable(rows),
    links.length > 0 && `It ${rows.length > 0 ? 'also ' : ''}takes ${links.join(' and ')}.`,
    notes.map((note) => (note.startsWith('Exit codes') ? note.replace(/\s+/g, ' ') : block('text', note))),
    command.commands.map((inner) => describeCommand(inner, sets, `${level}#`)),
  ];
}

function optionTable(rows) {
  if (rows.some(([, initial]) => initial)) return table(['Option', 'Default', 'Meaning'], rows);
  return table(
    ['Option', 'Meaning'],
    rows.map(([name, , meaning]) => [name, meaning]),
  );
}

function optionRow({ flags, description, defaultValue, argChoices, envVar, mandatory }) {
  const [, text, stated] = /^(.*?)(?: \(default: ([^)]*)\))?$/.exec(description);
  const initial = mandatory
    ? 'required'
    : (stated?.replace(/^[\w./]+$/, code) ?? (defaultValue === undefined ? '' : code(defaultValue)));
  const meaning = [
    sentence(capitalised(text)),
    argChoices && `Values: ${argChoices.map(code).join(', ')}.`,
    envVar && `${code(envVar)} also sets it.`,
  ];
  return [code(flags), initial, meaning.filter(Boolean).join(' ')];
}

/** Commander has no getter for the text that follows a command's help, so it is taken from the output. */
function afterHelp(command) {
  let output = '';
  command
    .configureOutput({ writeOut: (text) => (output += text), getOutHasColors: () => false })
    .outputHelp();
  const parts = output.replace(command.helpInformation(), '').trim().split('\n\n').filter(Boolean);
  const examples = parts.find((part) => part.startsWith('Examples:'));
  return {
    examples: examples
      ? [
          '',
          ...examples
            .split('\n')
            .slice(1)
            .map((line) => line.trim()),
        ]
      : [],
    notes: parts.filter((part) => part !== examples),
  };
}
