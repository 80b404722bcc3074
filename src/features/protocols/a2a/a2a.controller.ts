import { Controller, Get, HttpCode, Param, Post, Res } from '@nestjs/common';
import { RouteConfig } from '@nestjs/platform-fastify';
import { ApiExcludeController } from '@nestjs/swagger';
import type { FastifyReply } from 'fastify';
import { Public, Who } from '../../../http/shared/auth.js';
import { type Caller, LiveConfig, hashOf } from '../../../kernel/index.js';
import { Agents } from '../../agents/agents.js';
import { Exchanges, JsonRpc } from '../exchange.js';
import { agentCard, serviceCard } from './card.js';

const CARD_MAX_AGE_S = 300;

@Controller()
@ApiExcludeController()
export class A2aController {
  constructor(
    private readonly exchanges: Exchanges,
    private readonly agents: Agents,
    private readonly live: LiveConfig,
  ) {}

  @Get('.well-known/agent-card.json')
  @Public()
  card(@Res() reply: FastifyReply) {
    return sendCard(reply, serviceCard({ config: this.live.current, reply }), 'public');
  }

  @Get('a2a/:agent/.well-known/agent-card.json')
  @RouteConfig({ role: 'any' })
  async cardOf(@Who() caller: Caller, @Param('agent') name: string, @Res() reply: FastifyReply) {
    const agent = await this.agents.get(caller.tenant, name);
    await sendCard(reply, agentCard({ config: this.live.current, reply }, agent), 'private');
  }

  @Post(['a2a', 'a2a/:agent'])
  @HttpCode(200)
  @JsonRpc()
  async serve(@Who() caller: Caller, @Param('agent') agent: string | undefined, @Res() reply: FastifyReply) {
    // On first use, which keeps the SDK out of every start.
    const { serveA2a } = await import('./serve.js');
    await serveA2a(this.exchanges.open(caller, reply), agent);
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
