import { Body, Controller, Delete, Get, Param, Post, Put, Query } from '@nestjs/common';
import { AgentChange, AgentInfo, AgentQuery, NewAgent } from '../../domain/agent.js';
import { pageSchema } from '../../domain/page.js';
import { Name } from '../../domain/scalars.js';
import { Needs, Who } from '../../http/shared/auth.js';
import { Operation, OrdinalPageQueryDto, dto, parseOrRefuse } from '../../http/shared/dto.js';
import type { Caller } from '../../kernel/index.js';
import { Agents } from './agents.js';

class NewAgentDto extends dto(NewAgent) {}
class AgentChangeDto extends dto(AgentChange) {}
class AgentQueryDto extends dto(AgentQuery) {}
class AgentDto extends dto(AgentInfo) {}
class AgentPageDto extends dto(pageSchema(AgentInfo)) {}

@Controller('v1/agents')
export class AgentsController {
  constructor(private readonly agents: Agents) {}

  @Get()
  @Needs('read')
  @Operation('List the agents', AgentPageDto)
  list(@Who() { tenant }: Caller, @Query() query: AgentQueryDto) {
    return this.agents.list(tenant, query);
  }

  @Post()
  @Operation('Make an agent', AgentDto, 201)
  create(@Who() caller: Caller, @Body() body: NewAgentDto) {
    return this.agents.save(caller, { ...body, if_version: 0 });
  }

  @Get(':name')
  @Needs('read')
  @Operation('Get an agent, or as `name@version` an earlier version', AgentDto)
  get(@Who() { tenant }: Caller, @Param('name') name: string) {
    return this.agents.get(tenant, name);
  }

  @Put(':name')
  @Operation('Make an agent, or its next version', AgentDto)
  save(@Who() caller: Caller, @Param('name') name: string, @Body() body: AgentChangeDto) {
    return this.agents.save(caller, { ...body, name: parseOrRefuse(Name, name, 'name') });
  }

  @Get(':name/versions')
  @Needs('read')
  @Operation('List an agent’s versions', AgentPageDto)
  versions(@Who() { tenant }: Caller, @Param('name') name: string, @Query() query: OrdinalPageQueryDto) {
    return this.agents.listVersions(tenant, name, query);
  }

  @Delete(':name')
  @Operation('Delete an agent; its live runs go on')
  delete(@Who() caller: Caller, @Param('name') name: string) {
    return this.agents.delete(caller, name);
  }
}
