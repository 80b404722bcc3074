import { Controller, Delete, Get, Post, Res } from '@nestjs/common';
import { ApiExcludeController } from '@nestjs/swagger';
import type { FastifyReply } from 'fastify';
import { Who } from '../../../http/shared/auth.js';
import type { Caller } from '../../../kernel/index.js';
import { Exchanges, JsonRpc } from '../exchange.js';

@Controller('mcp')
@ApiExcludeController()
export class McpController {
  constructor(private readonly exchanges: Exchanges) {}

  @Post()
  @JsonRpc()
  async serve(@Who() caller: Caller, @Res() reply: FastifyReply) {
    // On first use, which keeps the SDK out of every start.
    const { serveMcp } = await import('./serve.js');
    await serveMcp(this.exchanges.open(caller, reply));
  }

  // The SDK answers these two with the 405 that clients expect. Nest's `@All()` would drop the route's config.
  @Get()
  @JsonRpc()
  listen(@Who() caller: Caller, @Res() reply: FastifyReply) {
    return this.serve(caller, reply);
  }

  @Delete()
  @JsonRpc()
  endSession(@Who() caller: Caller, @Res() reply: FastifyReply) {
    return this.serve(caller, reply);
  }
}
