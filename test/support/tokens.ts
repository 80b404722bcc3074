import { randomUUID } from 'node:crypto';
import { type Reply, delta } from './outside.js';
import type { Service } from './service.js';
import { latch } from './until.js';

export const bearer = (secret: string) => ({ authorization: `Bearer ${secret}` });

/** The headers of a browser. Unless `terms` say otherwise, it is a new user of `clerk`. */
export async function browserOf(service: Service, terms: object = {}, key?: Record<string, string>) {
  const { token } = await service.post(
    '/v1/tokens',
    { agent: 'clerk', subject: randomUUID(), ...terms },
    key,
  );
  return bearer(token);
}

/** A reply that stops after its first half, until `finish` is called. */
export function inHalves(first: string, second: string): { reply: Reply; finish: () => void } {
  const rest = latch<object[]>();
  return { reply: { text: first, rest: rest.opened }, finish: () => rest.open([delta({ content: second })]) };
}
