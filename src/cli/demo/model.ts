// The backtest demo's model. It is a script that knows nothing but the request: its instructions and the transcript.
import { z } from 'zod';

const CHARS_PER_TOKEN = 4;

const Request = z.object({
  messages: z.array(z.object({ role: z.string(), content: z.string().nullish() })),
});
const Order = z.object({ items: z.record(z.string(), z.number()) });

type Reply = { content: string } | { tool: string; args: object };

/** Answers a request of OpenAI's Chat Completions with the events of its stream. */
export function complete(body: unknown): string {
  const { messages } = Request.parse(body);
  const textsOf = (role: string) =>
    messages.filter((each) => each.role === role).map(({ content }) => content ?? '');
  const reply = replyTo(textsOf('system').join('\n'), textsOf('user')[0] ?? '', textsOf('tool'));
  const call = 'tool' in reply && { name: reply.tool, arguments: JSON.stringify(reply.args) };
  const delta = call
    ? { tool_calls: [{ index: 0, id: `call_${messages.length}`, type: 'function', function: call }] }
    : reply;
  const tokensIn = (value: unknown) => Math.ceil(JSON.stringify(value).length / CHARS_PER_TOKEN);
  const events = [
    { choices: [{ delta, finish_reason: call ? 'tool_calls' : 'stop' }] },
    { choices: [], usage: { prompt_tokens: tokensIn(body), completion_tokens: tokensIn(delta) } },
  ];
  return [...events.map((event) => JSON.stringify(event)), '[DONE]']
    .map((data) => `data: ${data}\n\n`)
    .join('');
}

function replyTo(instructions: string, ticket: string, [lookedUp, refunded]: string[]): Reply {
  const order = Number(/\d+/.exec(ticket)?.[0]);
  if (lookedUp === undefined) return { tool: 'look_up_order', args: { order } };
  const items = Object.entries(Order.parse(JSON.parse(lookedUp)).items);
  const faulty = items.find(([name]) => ticket.includes(name));
  if (!faulty) return { content: `Order ${order} is on its way.` };

  // Like a real model, it takes "what they paid" at its word.
  const refundedItems = instructions.includes('what they paid') ? items : [faulty];
  const amount = refundedItems.reduce((sum, [, price]) => sum + price, 0);
  if (refunded === undefined) return { tool: 'refund', args: { order, amount } };
  if (refunded.includes('out of warranty'))
    return { content: `I am sorry, but the ${faulty[0]} is out of warranty.` };
  const what = refundedItems.length > 1 ? `your whole order, $${amount}` : 'you for it';
  return { content: `Sorry about the ${faulty[0]}. I have refunded ${what}.` };
}
