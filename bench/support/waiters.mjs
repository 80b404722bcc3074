// An agent that makes the one call that its task names, and a model and tools for it.
import { EventEmitter, once } from 'node:events';
import { startModel } from './service.mjs';

export const SIGNAL = 'build.finished';
const ARGUMENTS = { type: 'object', properties: { key: { type: 'string' } } };

/** A task is `TOOL KEY`, or `look KEY TURNS`. */
export async function startWaiters() {
  const heard = new EventEmitter();
  const callbacks = new Map();
  const outside = await startModel(
    ({ messages }) => {
      const [tool, key, turns = 2] = messages.find(({ role }) => role === 'user').content.split(/\s/);
      const turn = messages.filter(({ role }) => role === 'tool').length + 1;
      heard.emit(key, performance.now());
      if (turn >= (Number(turns) || 2)) return 'Done.';
      return [tool, tool === 'sleep' ? { seconds: 3 * 86_400 } : { key: tool === 'look' ? `${turn}` : key }];
    },
    ({ key }, { headers }, response) => {
      const callback = headers['perdure-callback'];
      if (callback) callbacks.set(key, new URL(callback).pathname);
      response.writeHead(callback ? 202 : 200).end(`Page ${key}`);
    },
  );
  const http = { type: 'http', url: `${outside}/tool`, effect: 'read', parameters: ARGUMENTS };
  return {
    config: {
      providers: { mock: { type: 'openai', base_url: `${outside}/v1` } },
      tools: {
        build: {
          type: 'wait',
          description: 'Waits',
          parameters: ARGUMENTS,
          signal: SIGNAL,
          key: '${arguments.key}',
        },
        render: { ...http, description: 'Renders', deferred: true },
        look: { ...http, description: 'Reads a page' },
      },
      agents: { waiter: { model: 'mock/any', tools: ['sleep', 'build', 'render', 'look'] } },
    },
    /** Emits each task's key, with the time, whenever the model is called for it. */
    heard,
    /** The path of the callback for each key. */
    callbacks,
    nextModelCall: async (key) => (await once(heard, key))[0],
  };
}

/** Submits a run, and returns it once it is parked in its call to `tool`. */
export async function park(service, tool, key) {
  const submitted = await service.send('/v1/runs?wait=120', { agent: 'waiter', input: `${tool} ${key}` });
  const { id, thread_id } = await service.reach(submitted, 'waiting');
  return { id, thread_id, key, signal: tool === 'build' ? { name: SIGNAL, key } : undefined };
}
