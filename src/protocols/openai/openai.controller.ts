import { Body, Controller, Get, HttpCode, Param, Post, Res, applyDecorators } from '@nestjs/common';
import { RouteConfig } from '@nestjs/platform-fastify';
import { ApiExtension, ApiOkResponse, ApiOperation, ApiResponse } from '@nestjs/swagger';
import type { FastifyReply } from 'fastify';
import { getAgent } from '../../agents/manage.js';
import { Who } from '../../api/auth.js';
import { Backend } from '../../api/backend.js';
import { dto } from '../../api/dto.js';
import { HeldRequests } from '../../api/held-requests.js';
import { IdempotencyKey } from '../../api/validation.js';
import type { AgentInfo } from '../../domain/agent.js';
import type { Role } from '../../domain/tenancy.js';
import type { Caller } from '../../tenants/caller.js';
import { usableAgents } from '../agents.js';
import { exchangeOf } from '../exchange.js';
import { complete } from './complete.js';
import { asOpenAiError } from './errors.js';
import { ChatRequest } from './request.js';

class ChatRequestDto extends dto(ChatRequest) {}

const OpenAiRoute = (role: Role, summary: string) =>
  applyDecorators(
    RouteConfig({ role, reword: asOpenAiError }),
    ApiExtension('x-role', role),
    ApiOperation({ summary }),
    ApiOkResponse({ description: 'As in OpenAI’s API' }),
    ApiResponse({ status: 'default', description: 'An error, as in OpenAI’s API' }),
  );

@Controller('v1')
export class OpenAiController {
  constructor(
    private readonly backend: Backend,
    private readonly held: HeldRequests,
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
    return complete(exchangeOf(this.backend, this.held, caller, reply), body, key);
  }

  @Get('models')
  @OpenAiRoute('read', 'List the agents as OpenAI models')
  async models(@Who() caller: Caller) {
    return {
      object: 'list',
      data: (await usableAgents({ services: this.backend.services, caller })).map(asModel),
    };
  }

  @Get('models/:name')
  @OpenAiRoute('read', 'Get an agent as an OpenAI model')
  async model(@Who() caller: Caller, @Param('name') name: string) {
    return asModel(await getAgent(this.backend.services, caller.tenant, name));
  }
}

function asModel({ name, description, created_at }: AgentInfo) {
  const created = created_at === null ? 0 : Math.floor(Date.parse(created_at) / 1000);
  return { id: name, object: 'model', created, owned_by: 'perdure', description };
}
