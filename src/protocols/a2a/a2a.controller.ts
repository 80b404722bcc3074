import { Controller, Get, HttpCode, Param, Post, Res } from '@nestjs/common';
import { RouteConfig } from '@nestjs/platform-fastify';
import { ApiExcludeController } from '@nestjs/swagger';
import type { FastifyReply } from 'fastify';
import { getAgent } from '../../agents/manage.js';
import { Public, Who } from '../../api/auth.js';
import { Backend } from '../../api/backend.js';
import { HeldRequests } from '../../api/held-requests.js';
import { hashOf } from '../../runs/create.js';
import type { Caller } from '../../tenants/caller.js';
import { JsonRpc, exchangeOf } from '../exchange.js';
import { agentCard, serviceCard } from './card.js';

const CARD_MAX_AGE_S = 300;

@Controller()
@ApiExcludeController()
export class A2aController {
  constructor(
    private readonly backend: Backend,
    private readonly held: HeldRequests,
  ) {}

  @Get('.well-known/agent-card.json')
  @Public()
  card(@Res() reply: FastifyReply) {
    const { services, version } = this.backend;
    return sendCard(reply, serviceCard({ services, version, reply }), 'public');
  }

  @Get('a2a/:agent/.well-known/agent-card.json')
  @RouteConfig({ role: 'any' })
  async cardOf(@Who() caller: Caller, @Param('agent') name: string, @Res() reply: FastifyReply) {
    const { services, version } = this.backend;
    const agent = await getAgent(services, caller.tenant, name);
    await sendCard(reply, agentCard({ services, version, reply }, agent), 'private');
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

/** With the headers for caching that A2A asks for. */
async function sendCard(reply: FastifyReply, card: object, cache: 'public' | 'private'): Promise<void> {
  const etag = `"${hashOf(card)}"`;
  reply.headers({ etag, 'cache-control': `${cache}, max-age=${CARD_MAX_AGE_S}`, vary: 'authorization' });
  await (reply.request.headers['if-none-match']?.includes(etag)
    ? reply.status(304).send()
    : reply.send(card));
}
