import { proxyAgents } from 'perdure/temporal';
import type app from './agents.js';

const agents = proxyAgents<typeof app>();

export async function handleTicket(text: string): Promise<string> {
  const { urgency } = await agents.triage({ input: text });
  return urgency === 'high' ? 'paged' : 'queued';
}
