import { Body, Controller, Get, HttpCode, Param, Post, Res, applyDecorators } from '@nestjs/common';
import { RouteConfig } from '@nestjs/platform-fastify';
import { ApiExtension, ApiOkResponse, ApiOperation, ApiResponse } from '@nestjs/swagger';
import type { FastifyReply } from 'fastify';
import type { AgentInfo } from '../../../domain/agent.js';
import type { Role } from '../../../domain/tenancy.js';
import { Who } from '../../../http/shared/auth.js';
import { IdempotencyKey, dto } from '../../../http/shared/dto.js';
import type { Caller } from '../../../kernel/index.js';
import { Agents } from '../../agents/agents.js';
import { Exchanges, usableAgents } from '../exchange.js';
import { complete } from './complete.js';
import { asOpenAiError } from './errors.js';
import { ChatRequest } from './request.js';

class ChatRequestDto extends dto(ChatRequest) {}

const OpenAiRoute = (role: Role, summary: string) =>
  applyDecorators(
    RouteConfig({ role, reword: asOpenAiError, dedupesItself: true }),
    ApiExtension('x-role', role),
    ApiOperation({ summary }),
    ApiOkResponse({ description: 'As in OpenAI’s API' }),
    ApiResponse({ status: 'default', description: 'An error, as in OpenAI’s API' }),
  );

@Controller('v1')
export class OpenAiController {
  constructor(
    private readonly exchanges: Exchanges,
    private readonly agents: Agents,
  ) {}

  @Post('chat/completions')
  @HttpCode(200)
  @OpenAiRoute('submit', 'Run an agent as an OpenAI chat model')
  chat(
    @Who() caller: Caller,
    @Body() body: ChatRequestDto,
    @IdempotencyKey() key: string | undefined,
    @Res() reply: FastifyReply,
  ) {
    return complete(this.exchanges.open(caller, reply), body, key);
  }

  @Get('models')
  @OpenAiRoute('read', 'List the agents as OpenAI models')
  async models(@Who() caller: Caller) {
    return {
      object: 'list',
      data: (await usableAgents({ agents: this.agents, caller })).map(asModel),
    };
  }

  @Get('models/:name')
  @OpenAiRoute('read', 'Get an agent as an OpenAI model')
  async model(@Who() caller: Caller, @Param('name') name: string) {
    return asModel(await this.agents.get(caller.tenant, name));
  }
}

function asModel({ name, description, created_at }: AgentInfo) {
  const created = created_at === null ? 0 : Math.floor(Date.parse(created_at) / 1000);
  return { id: name, object: 'model', created, owned_by: 'perdure', description };
}
