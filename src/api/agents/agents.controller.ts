import { Body, Controller, Delete, Get, HttpCode, Param, Post, Put, Query } from '@nestjs/common';
import { ApiCreatedResponse, ApiNoContentResponse, ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import { deleteAgent, getAgent, listAgents, listVersions, saveAgent } from '../../agents/manage.js';
import { AgentChange, AgentInfo, AgentQuery, NewAgent } from '../../domain/agent.js';
import { pageSchema } from '../../domain/page.js';
import { Name } from '../../domain/scalars.js';
import type { Caller } from '../../tenants/caller.js';
import { Needs, Who } from '../auth.js';
import { Backend } from '../backend.js';
import { dto } from '../dto.js';
import { OrdinalPageQueryDto } from '../runs/dtos.js';
import { parseOrRefuse } from '../validation.js';

class NewAgentDto extends dto(NewAgent) {}
class AgentChangeDto extends dto(AgentChange) {}
class AgentQueryDto extends dto(AgentQuery) {}
class AgentDto extends dto(AgentInfo) {}
class AgentPageDto extends dto(pageSchema(AgentInfo)) {}

@Controller('v1/agents')
export class AgentsController {
  constructor(private readonly backend: Backend) {}

  @Get()
  @Needs('read')
  @ApiOperation({ summary: 'List the agents' })
  @ApiOkResponse({ type: AgentPageDto })
  list(@Who() { tenant }: Caller, @Query() query: AgentQueryDto) {
    return listAgents(this.backend.services, tenant, query);
  }

  @Post()
  @ApiOperation({ summary: 'Make an agent' })
  @ApiCreatedResponse({ type: AgentDto })
  create(@Who() caller: Caller, @Body() body: NewAgentDto) {
    return saveAgent(this.backend.services, caller, { ...body, if_version: 0 });
  }

  @Get(':name')
  @Needs('read')
  @ApiOperation({ summary: 'Get an agent, or as `name@version` an earlier version' })
  @ApiOkResponse({ type: AgentDto })
  get(@Who() { tenant }: Caller, @Param('name') name: string) {
    return getAgent(this.backend.services, tenant, name);
  }

  @Put(':name')
  @ApiOperation({ summary: 'Make an agent, or its next version' })
  @ApiOkResponse({ type: AgentDto })
  save(@Who() caller: Caller, @Param('name') name: string, @Body() body: AgentChangeDto) {
    return saveAgent(this.backend.services, caller, { ...body, name: parseOrRefuse(Name, name, 'name') });
  }

  @Get(':name/versions')
  @Needs('read')
  @ApiOperation({ summary: 'List an agent’s versions' })
  @ApiOkResponse({ type: AgentPageDto })
  versions(@Who() { tenant }: Caller, @Param('name') name: string, @Query() query: OrdinalPageQueryDto) {
    return listVersions(this.backend.services, tenant, name, query);
  }

  @Delete(':name')
  @HttpCode(204)
  @ApiOperation({ summary: 'Delete an agent; its live runs go on' })
  @ApiNoContentResponse()
  delete(@Who() caller: Caller, @Param('name') name: string) {
    return deleteAgent(this.backend.services, caller, name);
  }
}
