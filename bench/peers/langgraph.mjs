import { randomUUID } from 'node:crypto';
import { Annotation, END, START, StateGraph } from '@langchain/langgraph';
import { PostgresSaver } from '@langchain/langgraph-checkpoint-postgres';
import { DATABASE_URL, callModel, callTool, serve } from './calls.mjs';

const checkpointer = PostgresSaver.fromConnString(DATABASE_URL);
await checkpointer.setup();

// Plain objects, which cost it less than its own message classes would.
const State = Annotation.Root({
  messages: Annotation({ reducer: (all, added) => all.concat(added), default: () => [] }),
});
const graph = new StateGraph(State)
  .addNode('model', async ({ messages }) => ({ messages: [await callModel(messages)] }))
  .addNode('tool', async ({ messages }) => ({
    messages: await Promise.all(messages.at(-1).tool_calls.map(callTool)),
  }))
  .addEdge(START, 'model')
  .addConditionalEdges('model', ({ messages }) => (messages.at(-1).tool_calls ? 'tool' : END))
  .addEdge('tool', 'model')
  .compile({ checkpointer });

serve(async (first) => {
  const options = { durability: 'sync', recursionLimit: 10_000, configurable: { thread_id: randomUUID() } };
  return (await graph.invoke({ messages: [first] }, options)).messages.at(-1).content;
});
