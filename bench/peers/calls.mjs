// What every peer has in common: the two calls, as cheap as they can be made, and the driver's messages.
import { INSTRUCTIONS, LOOK } from '../support/workload.mjs';

export const { OUTSIDE, DATABASE_URL, DIR } = process.env;

const post = async (path, body) =>
  (
    await fetch(OUTSIDE + path, { method: 'POST', headers: { 'content-type': 'application/json' }, body })
  ).text();

export async function callModel(transcript) {
  const messages = [{ role: 'system', content: INSTRUCTIONS }, ...transcript];
  const tools = ['look', 'pay'].map((name) => ({ type: 'function', function: { name, ...LOOK } }));
  const stream = await post(
    '/v1/chat/completions',
    JSON.stringify({ model: 'mock', stream: true, messages, tools }),
  );
  const reply = { role: 'assistant', content: '' };
  for (const [, event] of stream.matchAll(/^data: (\{.*)$/gm)) {
    const { content = '', tool_calls } = JSON.parse(event).choices[0]?.delta ?? {};
    reply.content += content;
    reply.tool_calls ??= tool_calls;
  }
  return reply;
}

export async function callTool({ id, function: { name, arguments: args } }) {
  return { role: 'tool', tool_call_id: id, content: await post(`/${name}`, args) };
}

/** `run` takes the task's first message, and gives its answer. */
export function serve(run) {
  process.on('message', async ({ id, input }) =>
    process.send({ id, output: await run({ role: 'user', content: input }) }),
  );
  process.on('disconnect', () => process.kill(process.pid, 'SIGKILL'));
  process.send('ready');
}
