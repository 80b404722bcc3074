import { Controller, Delete, Get, Post, Res } from '@nestjs/common';
import { ApiExcludeController } from '@nestjs/swagger';
import type { FastifyReply } from 'fastify';
import { Who } from '../../api/auth.js';
import { Backend } from '../../api/backend.js';
import { HeldRequests } from '../../api/held-requests.js';
import type { Caller } from '../../tenants/caller.js';
import { JsonRpc, exchangeOf } from '../exchange.js';

@Controller('mcp')
@ApiExcludeController()
export class McpController {
  constructor(
    private readonly backend: Backend,
    private readonly held: HeldRequests,
  ) {}

  @Post()
  @JsonRpc()
  async serve(@Who() caller: Caller, @Res() reply: FastifyReply) {
    // On first use, which keeps the SDK out of every start.
    const { serveMcp } = await import('./serve.js');
    await serveMcp(exchangeOf(this.backend, this.held, caller, reply));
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
