// To save today's recordings beside the older ones: PERDURE_SAVE_RECORDINGS=<label> npm run test:extended -- wording
import { mkdirSync, readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { brotliCompressSync, brotliDecompressSync } from 'node:zlib';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { stringify } from 'yaml';
import { FEATURES } from '../../src/app/features.js';
import { verifyRecording } from '../../src/app/verify-recording.js';
import { ROLES } from '../../src/features/strategies/planner/wording.js';
import { NOTICES, statedIn } from '../../src/kernel/index.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { type RecordedRuns, makeRecordedRuns, prepareRecordedRuns } from '../support/recorded-runs.js';
import { scratchDir } from '../support/scratch.js';
import { Service } from '../support/service.js';

const FOLDER = 'test/recordings';
const SCENARIOS = [
  'worker',
  'next in thread',
  'in plan mode',
  'default',
  'handyman',
  'reader',
  'searcher',
  'boss',
  'planner',
  'panel',
];

const outside = useOutside();
const defer = useCleanup();
const service = new Service(useCleanup(afterAll));

const versions = new Map<string, RecordedRuns>(
  readdirSync(FOLDER).map((file) => [
    file.replace('.json.br', ''),
    JSON.parse(brotliDecompressSync(readFileSync(join(FOLDER, file))).toString()),
  ]),
);
const saved = [...versions.keys()];
const copyOf = <T>(value: T): T => JSON.parse(JSON.stringify(value));

beforeAll(async () => {
  prepareRecordedRuns(service, outside);
  const made = await makeRecordedRuns(await service.start('--model', 'small'), outside);
  await service.kill('SIGTERM');
  versions.set('today', made);
  const label = process.env.PERDURE_SAVE_RECORDINGS;
  if (label) writeFileSync(join(FOLDER, `${label}.json.br`), brotliCompressSync(JSON.stringify(made)));
}, 600_000);

type Change = (config: any, files: Record<string, string>, recording: any) => unknown;

async function differenceOf(version: string, scenario: string, change: Change = () => {}) {
  const { config, files, runs } = copyOf(versions.get(version)!);
  const { recording } = runs[scenario]!;
  change(config, files, recording);
  const dir = scratchDir(defer);
  for (const [path, text] of Object.entries({ ...files, 'perdure.yaml': stringify(config) })) {
    mkdirSync(dirname(join(dir, path)), { recursive: true });
    writeFileSync(join(dir, path), text);
  }
  writeFileSync(join(dir, 'recording.json'), JSON.stringify(recording));
  const options = { config: join(dir, 'perdure.yaml'), model: 'small' };
  const { difference, steps_compared } = await verifyRecording(join(dir, 'recording.json'), options);
  // The last step of a directed run only holds its output.
  const steps = recording.runs.flatMap((run: any) => (run.is_directed ? run.steps.slice(0, -1) : run.steps));
  if (!difference) expect(steps_compared).toBe(steps.length);
  return difference;
}

/** Changes the words of the code that verifies, for the rest of the test. */
function rewordPerdure(): void {
  const reword = (holder: any, key: string, value: unknown) => {
    const before = holder[key];
    holder[key] = value;
    defer(() => void (holder[key] = before));
  };
  for (const texts of [ROLES, NOTICES])
    for (const key of Object.keys(texts)) reword(texts, key, `Now: ${key}.`);
  for (const tool of FEATURES.flatMap(({ tools = [] }) => tools)) {
    // A description this long would move each compaction, if it counted.
    reword(tool, 'description', 'It does its job. '.repeat(300));
    reword(tool, 'parameters', tool.parameters.describe('Its arguments'));
  }
}

/** Changes Perdure's words in a recording, as if another version had made it. */
function rewordRecording({ runs, earlier }: any): void {
  for (const run of runs) {
    run.instructions = run.instructions.replace(/Your final message|Some tools must|Skills are/g, 'Mind:');
    for (const tool of run.tools) {
      const stated = run.stated.tools.find(({ name }: any) => name === tool.name);
      if (!stated.description) tool.description = 'Other words';
      if (!stated.parameters) tool.parameters.properties.note = { type: 'string' };
    }
    for (const step of run.steps) {
      for (const message of step.messages ?? [])
        if (message.kind !== 'input') message.text = `A ${message.kind}`;
      if (step.kind === 'tool' && !step.was_sent) step.result = 'Other words';
      for (const args of step.known_as ? [step.asked, step.arguments] : []) {
        if (args.task) args.task = `Please: ${args.task}`;
        if (args.question) args.question = 'Agreed?';
        if (args.output_schema && step.known_as !== 'summary') args.output_schema.description = 'An answer';
      }
      // The child's schema is its call's.
      const child = step.known_as && runs.find(({ id }: any) => id === step.child);
      if (child) child.stated.output_schema = step.arguments.output_schema;
    }
  }
  for (const entry of earlier) if (entry.text?.startsWith('[Perdure]')) entry.text = 'Other words';
}

const edit = (files: Record<string, string>, skill: string, from: string, to: string) =>
  (files[`skills/${skill}/SKILL.md`] = files[`skills/${skill}/SKILL.md`]!.replace(from, to));

/** What changes, the scenario that meets it, and the part that is then said to differ. */
const OPERATOR_CHANGES: [string, string, string, Change][] = [
  ['the instructions', 'worker', 'instructions', (c) => (c.agents.worker.instructions = 'Work.')],
  ['the caller’s instructions', 'worker', 'instructions', (_c, _f, r) => delete r.overrides.instructions],
  ['the default agent', 'default', 'instructions', (c) => (c.agents.default = c.agents.handyman)],
  ['a tool’s description', 'worker', 'the tool pay', (c) => (c.tools.pay.description = 'Pays')],
  ['a tool’s schema', 'worker', 'the tool pay', (c) => (c.tools.pay.parameters.required = ['n'])],
  ['a built-in tool less', 'reader', 'tools', (c) => c.agents.reader.tools.pop()],
  ['a new built-in tool more', 'reader', 'tools', (c) => c.agents.reader.tools.push('sleep')],
  ['an agent tool’s description', 'boss', 'the tool review', (c) => (c.tools.review.description = 'Checks')],
  [
    'an agent tool’s first description',
    'boss',
    'the tool consult',
    (c) => (c.tools.consult.description = 'Asks'),
  ],
  ['an agent tool’s schema', 'boss', 'the tool review', (c) => (c.tools.review.parameters = TASK_SCHEMA)],
  [
    'an unlisted tool less',
    'searcher',
    'tools of servers',
    (c) => (c.agents.searcher.tools = ['billing__bills']),
  ],
  ['a delegate less', 'boss', 'delegates', (c) => c.agents.boss.delegates.shift()],
  ['a delegate’s description', 'boss', 'delegates', (c) => (c.agents.checker.description = 'Checks sums.')],
  ['a sub-agent’s instructions', 'boss', 'instructions', (c) => (c.agents.checker.instructions = 'Skim.')],
  ['output_schema', 'worker', 'output_schema', (c) => delete c.agents.worker.output_schema.required],
  ['tool_graph', 'worker', 'tool_graph', (c) => (c.agents.worker.tool_graph.next.save = ['look'])],
  ['the skills on offer', 'worker', 'skills', (c) => (c.agents.worker.skills.offer = ['refunds'])],
  ['a skill’s description', 'worker', 'skills', (_, f) => edit(f, 'refunds', 'money', 'cash')],
  ['a preloaded skill’s body', 'worker', 'skills', (_, f) => edit(f, 'house-style', 'briefly', 'fully')],
  ['a preloaded skill’s files', 'worker', 'skills', (_, f) => (f['skills/house-style/more.txt'] = 'more')],
  ['a skill’s shared notes', 'worker', 'shared notes', (_, f) => edit(f, 'house-style', ': style', ': tone')],
  [
    'a skill in place of a built-in one',
    'worker',
    'skills',
    (_, f) => (f['skills/code-change/SKILL.md'] = '---\nname: code-change\ndescription: Our way\n---\nSo.'),
  ],
  ['model settings', 'worker', 'model', (c) => (c.models.small.params = { temperature: 0 })],
  ['the mode', 'worker', 'environment', (c) => (c.agents.worker.mode = 'plan')],
  ['a mount', 'worker', 'environment', (c) => (c.agents.worker.mounts[0].writable = true)],
  ['the network', 'worker', 'environment', (c) => c.agents.worker.network.fetch_only.pop()],
  [
    'the network, later in a thread',
    'next in thread',
    'environment',
    (c) => c.agents.worker.network.allow.pop(),
  ],
  ['no statuses', 'worker', 'status', (c) => (c.agents.worker.status = 'never')],
  ['the turn of the notice to wrap up', 'worker', 'messages', (c) => (c.agents.worker.budget.soft_turns = 7)],
  ['a verdict', 'worker', 'shell', (c) => (c.agents.worker.approval = { allow: ['save', 'shell'] })],
  ['the planner’s instructions', 'planner', 'instructions', (c) => (c.agents.planner.instructions = 'Rush.')],
  ['the planner’s description', 'planner', 'description', (c) => (c.agents.planner.description = 'Plans.')],
  ['the planner’s tools', 'planner', 'tools', (c) => c.agents.planner.tools.shift()],
  ['the planner’s delegates', 'planner', 'delegates', (c) => (c.agents.checker.description = 'Checks.')],
  ['the planner’s depth', 'planner', 'max_depth', (c) => (c.agents.planner.options.max_depth = 3)],
  ['the planner’s width', 'planner', 'max_width', (c) => (c.agents.planner.options.max_width = 2)],
  ['the planner’s help', 'planner', 'ask_for_help', (c) => (c.agents.planner.options.ask_for_help = false)],
  [
    'the planner’s approvers',
    'planner',
    'plan/1/approve/1',
    (c) => (c.agents.planner.options.approvers = ['cfo']),
  ],
  [
    'the planner’s output_schema',
    'planner',
    'summary',
    (c) => delete c.agents.planner.output_schema.required,
  ],
  ['no output_schema for the planner', 'planner', 'summary', (c) => delete c.agents.planner.output_schema],
  ['a speaker’s description', 'panel', 'delegates', (c) => (c.agents.free.description = 'Pays.')],
  [
    'an output_schema for the coordinator',
    'panel',
    'summary',
    (c) => (c.agents.panel.output_schema = TASK_SCHEMA),
  ],
];
const TASK_SCHEMA = { type: 'object', properties: { task: { type: 'string' } } };

describe.each([...saved, 'today'])('a recording made by %s', (version) => {
  test.each(SCENARIOS)('verifies: %s', async (scenario) => {
    expect(await differenceOf(version, scenario)).toBeNull();
  });

  test.each(SCENARIOS)('verifies once Perdure is reworded: %s', async (scenario) => {
    rewordPerdure();
    expect(await differenceOf(version, scenario)).toBeNull();
  });

  test('verifies when statuses are sent at another rate', async () => {
    const [rate] = ['each_turn', 'on_change'].filter(
      (each) => each !== versions.get(version)!.runs.worker!.definition.status,
    );
    expect(await differenceOf(version, 'worker', (c) => (c.agents.worker.status = rate))).toBeNull();
  });

  test.each(OPERATOR_CHANGES)('differs for %s', async (_what, scenario, part, change) => {
    expect(await differenceOf(version, scenario, change)).toMatchObject({ part });
  });
});

test('a soft_turns that follows max_turns is no difference to version 0.1, where it did not', async () => {
  const limit: Change = (c) => (c.agents.reader.budget = { max_turns: 13 });
  expect(await differenceOf('0.1', 'reader', limit)).toBeNull();
  expect(await differenceOf('today', 'reader', limit)).toMatchObject({ part: 'messages' });
});

test.each(SCENARIOS)('a recording in other words of Perdure’s verifies: %s', async (scenario) => {
  expect(await differenceOf('today', scenario, (_c, _f, recording) => rewordRecording(recording))).toBeNull();
});

test('a recording differs for the planner’s look_turns', async () => {
  const change: Change = (c) => (c.agents.planner.options.look_turns = 1);
  expect(await differenceOf('today', 'planner', change)).toMatchObject({ part: 'plan/1' });
});

describe('what a definition states', () => {
  const definitionOf = (version: string, scenario: string) =>
    versions.get(version)!.runs[scenario]!.definition;
  const pairs = saved.flatMap((version) => SCENARIOS.map((scenario) => [version, scenario]));

  // An agent with every tool has more of them today.
  test.each(pairs.filter(([, scenario]) => !['default', 'handyman'].includes(scenario!)))(
    'is the same whether %s or today’s version froze it: %s',
    (version, scenario) => {
      expect(statedIn(definitionOf(version, scenario))).toEqual(statedIn(definitionOf('today', scenario)));
    },
  );

  test.each(['worker', 'default', 'boss'])('holds none of Perdure’s own words: %s', (scenario) => {
    expect(JSON.stringify(statedIn(definitionOf('today', scenario)))).not.toMatch(
      /final message|in order|Give a task|nobody is watching|workspace|Perdure /,
    );
  });

  test.each<[string, (definition: any) => unknown]>([
    ['the agent’s name', (d) => (d.name = 'other')],
    ['the model’s alias and price', (d) => Object.assign(d.model, { name: 'other', price: null })],
    ['the policy', (d) => (d.approval.policy = 'auto')],
    ['a tool’s effect and address', (d) => Object.assign(d.tools[0], { effect: 'external', source: {} })],
    ['a mount’s folder on the host', (d) => (d.environment.mounts[0].host = '/other')],
  ])('does not depend on %s', (_what, change) => {
    const changed = copyOf(definitionOf('today', 'worker'));
    change(changed);
    expect(statedIn(changed)).toEqual(statedIn(definitionOf('today', 'worker')));
  });

  test.each<[string, (definition: any) => unknown]>([
    ['the context window', (d) => (d.model.context_window = 9000)],
    ['the cap on output', (d) => (d.model.max_output_tokens = 9)],
    ['the strategy', (d) => (d.strategy = 'single')],
    ['stuck_detection', (d) => (d.stuck_detection = false)],
    ['how many notes are recalled', (d) => (d.memory.auto_recall = 1)],
  ])('depends on %s', (_what, change) => {
    const changed = copyOf(definitionOf('today', 'worker'));
    change(changed);
    expect(statedIn(changed)).not.toEqual(statedIn(definitionOf('today', 'worker')));
  });
});
