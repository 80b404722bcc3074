// How a script's calls and a map's sub-agents scale, through the real service. Run with `npm run bench:agents`.
import { HARDWARE, startModel, withService } from './support/service.mjs';

const outside = await startModel(({ messages, tools }) => {
  const task = messages.find(({ role }) => role === 'user').content;
  if (!tools || messages.some(({ role }) => role === 'tool')) return 'Done.';
  return ['python', { code: `from perdure import tools\nfor n in range(${parseInt(task)}): tools.look()` }];
});
const each = [{ id: 'one', agent: 'helper', task: '${item}' }];
const config = {
  providers: { mock: { type: 'openai', base_url: `${outside}/v1` } },
  tools: { look: { type: 'http', url: `${outside}/look`, description: 'Looks', effect: 'read' } },
  agents: {
    script: { model: 'mock/any', tools: ['python', 'look'] },
    helper: { model: 'mock/any' },
    map: {
      model: 'mock/any',
      strategy: 'pipeline',
      // The mock reports no usage, so each call counts for all that it could have used.
      budget: { max_tokens: null },
      delegates: ['helper'],
      options: { steps: [{ id: 'all', map: '${input}', concurrency: 8, steps: each }] },
    },
  },
};

await withService(config, async ({ run }) => {
  await run({ agent: 'script', input: '20' });
  const rows = [];
  const note = (work, count, { ms }) =>
    rows.push({ work, count, seconds: Math.round(ms / 100) / 10, 'ms each': Math.round(ms / count) });
  for (const count of [50, 200, 800])
    note('calls from a script', count, await run({ agent: 'script', input: String(count) }));
  for (const count of [100, 1000])
    note(
      'sub-agents of a map',
      count,
      await run({ agent: 'map', input: JSON.stringify([...Array(count).keys()]) }),
    );
  console.log(HARDWARE);
  console.table(rows);
});
