import { expect, test } from '@jest/globals';
import { saysPhrase } from '../../../src/features/strategies/coordinator.js';
import { firstScope, valueAt } from '../../../src/features/strategies/pipeline/values.js';
import { Plan } from '../../../src/features/strategies/planner/tree.js';
import { useCleanup } from '../../support/hooks.js';
import { load } from '../../support/in-process.js';
import { Outside, configFor } from '../../support/outside.js';

const defer = useCleanup();

function loadWith(agents: object, more: object = {}) {
  const config = configFor(Object.assign(new Outside(), { url: 'http://127.0.0.1:1' }));
  return load(defer, { ...config, ...more, agents: { ...config.agents, ...agents } });
}
const piped = (steps: object[], delegates = ['clerk']) => ({
  model: 'small',
  strategy: 'pipeline',
  tools: ['look', 'shell'],
  delegates,
  options: { steps },
});
const look = (id: string, n?: string) => ({ id, tool: 'look', arguments: { n } });
const shell = (command: string) => [{ id: 'a', tool: 'shell', arguments: { command } }];

test.each<[string, object[], RegExp]>([
  [
    'a later step',
    [look('a', '${steps.b}'), look('b')],
    /options.steps\[0\].arguments: no step "b" ends before/,
  ],
  ['itself', [look('a', '${steps.a}')], /no step "a" ends before/],
  [
    'another branch',
    [{ id: 'p', parallel: { x: [look('a')], y: [look('b', '${steps.a}')] } }],
    /parallel.y\[0\].arguments: no step "a"/,
  ],
  ['an item outside a map', [look('a', '${item}')], /nothing here is called "item"/],
  ['the context in a prompt', [{ id: 'a', prompt: '${context.user}' }], /never shown to a model/],
  ['a secret', [look('a', '${secret:token}')], /cannot fill in/],
  ['a condition on nothing', [{ ...look('a'), when: { 'steps.z': 1 } }], /steps\[0\].when: no step "z"/],
  ['an id twice', [look('a'), look('a')], /steps\[1\].id: an earlier step/],
  [
    'a tool that the agent lacks',
    [{ id: 'a', tool: 'pay' }],
    /steps\[0\].tool: "pay" is not among the agent's tools/,
  ],
  [
    'an agent that it cannot start',
    [{ id: 'a', agent: 'free' }],
    /"free" is not among the agent's delegates/,
  ],
  ['a step of no kind', [{ id: 'a', task: 'x' }], /steps\[0\]: expected one of the keys agent, prompt/],
  [
    'a misspelt key, deep down',
    [{ id: 'm', map: [1], steps: [{ id: 'a', agent: 'clerk', tsk: 'x' }] }],
    /steps\[0\].steps\[0\]: unknown key "tsk" \(did you mean "task"/,
  ],
  [
    'a misspelt keyword in a test',
    [look('a'), { ...look('b'), when: { 'steps.a': { minimun: 1 } } }],
    /minimun/,
  ],
])('a pipeline with %s is refused at load', async (_, steps, words) => {
  await expect(loadWith({ flow: piped(steps) })).rejects.toThrow(words);
});

test.each([
  'echo "${input}"',
  "echo 'a ${input}'",
  'echo `cat ${input}`',
  'cat <<E\n${input}\nE',
  'echo $((${input}))',
  'true # ${input}',
  'echo \\${input}',
  'echo "a\\" ${input}"',
])('a reference where the shell would run its value is refused: %s', async (command) => {
  await expect(loadWith({ flow: piped(shell(command)) })).rejects.toThrow(/quoted for you/);
});

test('a reference after closed quotes is accepted', async () => {
  await expect(
    loadWith({ flow: piped(shell(`grep "it's" 'a\\' \\" \${input} # note\ncat \${input}`)) }),
  ).resolves.toBeDefined();
});

test('pipelines that start each other, unknown delegates and unknown strategies are refused at load', async () => {
  const calling = (agent: string) => piped([{ id: 'a', agent }], [agent]);
  await expect(loadWith({ one: calling('two'), two: calling('one') })).rejects.toThrow(/one → two → one/);
  await expect(loadWith({ a: { model: 'small', delegates: ['nobody'] } })).rejects.toThrow(
    /agents.a.delegates: no agent named "nobody"/,
  );
  await expect(loadWith({ a: { model: 'small', strategy: 'planer' } })).rejects.toThrow(
    /no strategy named "planer".*planner/,
  );
  await expect(loadWith({ a: { model: 'small', strategy: 'coordinator' } })).rejects.toThrow(
    /agents.a.delegates: a coordinator needs/,
  );
  await expect(loadWith({ a: { model: 'small', options: {} } })).rejects.toThrow(/"react" takes none/);
  await expect(loadWith({}, { strategies: { mine: './absent.ts' } })).rejects.toThrow(/strategies.mine/);
});

test('a plan’s depth is held on every edit, and edits that fail together change nothing', () => {
  const leaf = (subtasks?: any[]) => ({ goal: 'g', milestone: 'm', subtasks });
  const plan = new Plan(leaf([leaf([leaf()])]), {
    max_depth: 3,
    max_width: 5,
    agents: [],
    canRunCommands: false,
  });
  const before = structuredClone(plan.root);
  expect(plan.faultOf([{ op: 'split', id: 't2', subtasks: [leaf([leaf()])] }])).toMatch(/3 levels deep/);
  expect(() =>
    plan.apply([
      { op: 'split', id: 't2', subtasks: [leaf()] },
      { op: 'add', id: 't3', subtasks: [leaf()] },
    ]),
  ).toThrow(/3 levels deep/);
  expect(plan.root).toEqual(before);
  plan.apply([{ op: 'add', id: 't1', subtasks: [leaf()], before: 't2' }]);
  expect(plan.root.subtasks[0]!.subtasks.map(({ id }) => id)).toEqual(['t3', 't2']);
});

test('text that many items refer into is parsed once', () => {
  const scope = firstScope({ input: '{"terms": {"days": 30}}', earlier: '', context: {} });
  const [first, second] = [0, 1].map((item) => valueAt({ ...scope, item }, 'input.terms'));
  expect(first).toEqual({ days: 30 });
  expect(second).toBe(first);
});

test.each([
  'APPROVED',
  '**APPROVED**',
  'The draft is APPROVED.',
  'No faults are left, so: APPROVED',
  'It was NOT APPROVED before.\nAPPROVED',
  '结果APPROVED了',
])('%j says the stop phrase', (text) => expect(saysPhrase(text, 'APPROVED')).toBe(true));

test.each([
  'NOT APPROVED',
  'NOT_APPROVED',
  'UNAPPROVED',
  'This is not yet **APPROVED**.',
  'It can’t be APPROVED',
  'Once it is APPROVED, send it.',
  'Is it APPROVED?',
])('%j does not say the stop phrase', (text) => expect(saysPhrase(text, 'APPROVED')).toBe(false));
