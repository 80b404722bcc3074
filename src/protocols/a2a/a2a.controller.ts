import { Controller, Get, HttpCode, Param, Post, Res } from '@nestjs/common';
import { RouteConfig } from '@nestjs/platform-fastify';
import { ApiExcludeController } from '@nestjs/swagger';
import type { FastifyReply } from 'fastify';
import { getAgent } from '../../agents/manage.js';
import { Public, Who } from '../../api/auth.js';
import { Backend } from '../../api/backend.js';
import { HeldRequests } from '../../api/held-requests.js';
import type { Caller } from '../../tenants/caller.js';
import { JsonRpc, exchangeOf } from '../exchange.js';
import { agentCard, serviceCard } from './card.js';

@Controller()
@ApiExcludeController()
export class A2aController {
  constructor(
    private readonly backend: Backend,
    private readonly held: HeldRequests,
  ) {}

  @Get('.well-known/agent-card.json')
  @Public()
  card(@Res({ passthrough: true }) reply: FastifyReply) {
    return serviceCard({ services: this.backend.services, version: this.backend.version, reply });
  }

  @Get('a2a/:agent/.well-known/agent-card.json')
  @RouteConfig({ role: 'any' })
  async cardOf(
    @Who() caller: Caller,
    @Param('agent') name: string,
    @Res({ passthrough: true }) reply: FastifyReply,
  ) {
    const { services, version } = this.backend;
    return agentCard({ services, version, reply }, await getAgent(services, caller.tenant, name));
  }

  @Post(['a2a', 'a2a/:agent'])
  @HttpCode(200)
  @JsonRpc()
  async serve(@Who() caller: Caller, @Param('agent') agent: string | undefined, @Res() reply: FastifyReply) {
    // On first use, which keeps the SDK out of every start.
    const { serveA2a } = await import('./serve.js');
    await serveA2a(exchangeOf(this.backend, this.held, caller, reply), agent);
  }
}
