// Runs that between them meet each kind of Perdure's own wording. Any version can make them.
import { join } from 'node:path';
import Database from 'better-sqlite3';
import { type ModelRequest, type Outside, answer, configFor, use } from './outside.js';
import type { Service } from './service-process.js';
import { skillText } from './skills.js';
import { systemOf } from './trees.js';

export interface RecordedRuns {
  config: any;
  files: Record<string, string>;
  /** By the name of the scenario: the export of its run, and the definition that the run froze. */
  runs: Record<string, { recording: any; definition: any }>;
}

const TOTAL = { type: 'object', properties: { total: { type: 'number' } }, required: ['total'] };

const FILES = {
  'skills/house-style/SKILL.md': skillText(
    'house-style',
    'How we write',
    'Write briefly.\n\nUse no jargon.',
    'compatibility: a pen\nmetadata: { memory: style }',
  ),
  'skills/house-style/words.txt': 'plain',
  'skills/refunds/SKILL.md': skillText('refunds', 'Use when: money goes back', 'Refund in full.'),
  'data/rates.txt': '1',
  'billing.json': JSON.stringify({
    openapi: '3.0.0',
    info: { title: 'Billing', version: '1' },
    paths: Object.fromEntries(
      ['bills', 'debts'].map((name) => [`/${name}`, { get: { operationId: name, responses: {} } }]),
    ),
  }),
};

export function prepareRecordedRuns(service: Service, outside: Outside): void {
  for (const [path, text] of Object.entries(FILES)) service.write(path, text);
  const config = (service.config = configFor(outside));
  const model = 'small';
  config.skills = ['skills'];
  config.models.narrow = { ...config.models.small, context_window: 8000 };
  config.apis = { billing: { spec: 'billing.json', base_url: `${outside.url}/tool`, max_listed: 0 } };
  config.tools.consult = { type: 'agent', agent: 'free' };
  config.tools.review = { type: 'agent', agent: 'checker', description: 'Has the work checked' };
  Object.assign(config.agents, {
    checker: { model, description: 'Checks sums.\n- Twice: always.', instructions: 'Check.' },
    worker: {
      model,
      instructions: 'Work.\n\nThen rest.',
      tools: ['look', 'save', 'pay', 'ask_human', 'write_file', 'shell', 'load_skill', 'remember'],
      approval: { allow: ['save'], deny: ['shell'] },
      output_schema: TOTAL,
      tool_graph: { start: ['look'], next: { look: ['save'] } },
      skills: { preload: ['house-style', 'perdure-manual'] },
      memory: { scope: 'agent' },
      mounts: [{ host: 'data', at: '/mnt/data' }],
      network: { allow: ['a.example'], fetch_only: ['b.example'] },
      budget: { soft_turns: 6 },
    },
    handyman: { model, tools: ['*'], memory: { scope: 'agent' } },
    reader: { model: 'narrow', tools: ['look', 'read_result'] },
    searcher: { model, tools: ['billing__*'] },
    boss: { model, tools: ['consult', 'review'], delegates: ['free', 'checker'] },
    planner: {
      model,
      strategy: 'planner',
      description: 'Plans the books.',
      instructions: 'Be thorough.',
      tools: ['look', 'read_file', 'load_skill'],
      skills: { offer: ['refunds'], preload: ['house-style'] },
      memory: { scope: 'agent' },
      delegates: ['checker'],
      output_schema: TOTAL,
      options: { max_depth: 2, approve: 'plan', dispatch: true },
    },
    panel: {
      model,
      strategy: 'coordinator',
      delegates: ['free', 'checker'],
      options: { next: 'moderator', output: 'summary' },
    },
  });
}

/** The service must have been started with `--model small`, which gives it the `default` agent. */
export async function makeRecordedRuns(service: Service, outside: Outside): Promise<RecordedRuns> {
  const json = (value: object) => answer(JSON.stringify(value));
  // Versions differ in when their planner reflects.
  const inTurn = (...replies: object[]) =>
    outside.task((request) =>
      systemOf(request).includes('has just been done') ? json({ edits: [] }) : replies.shift()!,
    );
  const runs: RecordedRuns['runs'] = {};
  const record = async (name: string, task: any, fields: object = {}, decisions: object[] = []) => {
    const submitted = await service.submit(task, { agent: name, ...fields });
    for (const decision of decisions) await service.decide((await service.pending(submitted))[0], decision);
    const run = await service.reach(submitted, 'completed');
    const recording = await service.get(`/v1/runs/${run.id}/export`);
    runs[name] = { recording, definition: frozenDefinition(service, run.id) };
    return run;
  };

  const work = outside.task(
    use('save', { n: 1 }),
    use('look', { n: 'one' }),
    use('shell', { command: 'ls' }),
    use('pay', { n: 1 }),
    use('ask_human', { question: 'Go on?' }),
    use('write_file', { path: 'a.txt', content: 'a' }),
    use('load_skill', { name: 'refunds' }),
    answer('forty-two'),
    json({ total: 42 }),
  );
  const { thread_id } = await record('worker', work, { instructions: 'Hurry.' }, [
    { decision: 'deny', reason: 'Too dear' },
    { decision: 'answer', answer: 'Yes' },
  ]);
  await record('next in thread', outside.task(json({ total: 1 })), { agent: 'worker', thread_id });
  await record('in plan mode', outside.task(json({ total: 1 })), { agent: 'worker', mode: 'plan' });
  // Some built-in tools are offered only where their programs are installed, and these patterns match none of those.
  const tools = ['list_files', 's*'];
  await record('default', outside.task(use('list_files'), answer('none')), { tools });
  await record('handyman', outside.task(answer('none')), { tools });

  outside.tools.look = ({ args }) => `result ${args.n} ${'lorem ipsum '.repeat(250)}`;
  const read = outside.task(({ body, results }: ModelRequest) => {
    const n = Number(/result (\d+)/.exec(results.at(-1) ?? '')?.[1] ?? 0);
    return !body.tools ? answer('a summary') : n < 10 ? use('look', { n: n + 1 }) : answer('end');
  });
  await record('reader', read);
  delete outside.tools.look;

  const search = outside.task(
    use('search_tools', { query: 'bills' }),
    use('call_endpoint', { name: 'billing__bills' }),
    answer('found'),
  );
  await record('searcher', search);

  const part = outside.task(json({ total: 2 }));
  const lead = outside.task(
    use('delegate', { agent: 'checker', task: part.input, output_schema: TOTAL }),
    use('consult', { task: part.input }),
    answer('done'),
  );
  await record('boss', lead);

  const plan = inTurn(
    json({ kind: 'complex' }),
    json({ goal: 'Sum', milestone: 'Summed', subtasks: [{ goal: 'Look', milestone: 'Looked' }] }),
    json({ agent: 'planner' }),
    use('look', { n: 1 }),
    json({ outcome: 'done', report: 'It is 42' }),
    json({ met: true, reason: 'Seen' }),
    json({ met: true, reason: 'Seen' }),
    json({ total: 42 }),
  );
  await record('planner', plan, {}, [{ decision: 'approve' }]);

  const talk = inTurn(
    json({ next: 'checker', request: 'Check it' }),
    answer('It is right.'),
    json({ next: null, request: '' }),
    answer('All is well.'),
  );
  await record('panel', talk);
  return { config: service.config, files: FILES, runs };
}

function frozenDefinition({ dir }: Service, runId: string): unknown {
  const db = new Database(join(dir, '.perdure/perdure.db'), { readonly: true });
  try {
    const query = 'select definition from definitions join runs on hash = definition_hash where id = ?';
    return JSON.parse(db.prepare(query).pluck().get(runId) as string);
  } finally {
    db.close();
  }
}
