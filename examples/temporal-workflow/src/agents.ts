import { createApp, defineAgent, z } from 'perdure';

const triage = defineAgent({
  model: 'openai/gpt-6.1-terra',
  instructions: 'Say how urgent the ticket is.',
  output_schema: z.object({ urgency: z.enum(['low', 'high']) }),
});

export default createApp({ agents: { triage } });
