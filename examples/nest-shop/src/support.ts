import { Body, Controller, Injectable, Post } from '@nestjs/common';
import { type CallContext, defineAgent, z } from 'perdure';
import { AgentTool, Perdure } from 'perdure/nestjs';
import { Orders } from './orders';

const context_schema = z.object({ customer: z.string() });
export const agents = {
  support: defineAgent({ model: 'openai/gpt-6.1-terra', tools: ['refund'], context_schema }),
};

@Injectable()
export class SupportTools {
  constructor(private readonly orders: Orders) {}

  @AgentTool({ description: 'Refund an order', parameters: z.object({ order: z.string() }) })
  refund({ order }: { order: string }, call: CallContext<z.infer<typeof context_schema>>) {
    return this.orders.refund(call.context.customer, order);
  }
}

@Controller('support')
export class SupportController {
  constructor(private readonly perdure: Perdure<{ agents: typeof agents }>) {}

  @Post()
  ask(@Body('text') input: string) {
    return this.perdure.submit({ agent: 'support', input, context: { customer: 'cus_17' } });
  }
}
