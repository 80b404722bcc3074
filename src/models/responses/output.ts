import { z } from 'zod';

const Text = z.string().nullish();

/** One item of a response's output, of any type. A reply keeps them all, in order, as `extra.output`. */
export const OutputItem = z.looseObject({
  type: z.string(),
  id: Text,
  // A message.
  content: z.array(z.looseObject({ text: Text, refusal: Text })).nullish(),
  phase: Text,
  // A call.
  call_id: Text,
  name: Text,
  arguments: Text,
  // Reasoning.
  summary: z.array(z.unknown()).nullish(),
  encrypted_content: Text,
});
export type OutputItem = z.infer<typeof OutputItem>;

export function ofType(type: string, items: OutputItem[]): OutputItem[] {
  return items.filter((item) => item.type === type);
}

export function textOfMessage({ content }: OutputItem): string {
  return (content ?? []).map((part) => part.text ?? part.refusal ?? '').join('');
}

/** Commentary on the way to a final answer is left out of it, or it would spoil one that must be JSON. */
export function textOfOutput(items: OutputItem[]): string {
  const messages = ofType('message', items);
  const final = messages.filter(({ phase }) => phase === 'final_answer');
  return (final.length > 0 ? final : messages).map(textOfMessage).join('');
}
