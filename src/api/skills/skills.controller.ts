import { Body, Controller, Delete, Get, HttpCode, Param, Post, Query } from '@nestjs/common';
import { ApiNoContentResponse, ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import { OrdinalPageQuery, type Page, pageOf, pageSchema } from '../../domain/page.js';
import { RunSkill, SkillCheck, SkillDetail, SkillDraft, SkillInfo } from '../../domain/skills.js';
import { uninstall } from '../../skills/installed.js';
import { checkDraft, getSkill, skillsOfRun } from '../../skills/read.js';
import type { Caller } from '../../tenants/caller.js';
import { Needs, Who } from '../auth.js';
import { Backend } from '../backend.js';
import { dto } from '../dto.js';

class SkillQueryDto extends dto(OrdinalPageQuery.extend({ status: SkillInfo.shape.status.optional() })) {}
class RunSkillQueryDto extends dto(OrdinalPageQuery) {}
class SkillDraftDto extends dto(SkillDraft) {}
class SkillPageDto extends dto(pageSchema(SkillInfo)) {}
class SkillDetailDto extends dto(SkillDetail) {}
class SkillCheckDto extends dto(SkillCheck) {}
class RunSkillPageDto extends dto(pageSchema(RunSkill)) {}

@Controller('v1')
export class SkillsController {
  constructor(private readonly backend: Backend) {}

  @Get('skills')
  @Needs('read')
  @ApiOperation({ summary: 'List skills by name, with the reason for each that is skipped or overridden' })
  @ApiOkResponse({ type: SkillPageDto })
  async list(@Who() { tenant }: Caller, @Query() { status, ...page }: SkillQueryDto) {
    const all = (await this.backend.services.skills.catalogue(tenant)).map(({ info }) => info);
    return pageFrom(status ? all.filter((info) => info.status === status) : all, page);
  }

  @Post('skills/validate')
  @Needs('read')
  @HttpCode(200)
  @ApiOperation({ summary: 'Say whether a SKILL.md would load, and where it departs from the format' })
  @ApiOkResponse({ type: SkillCheckDto })
  validate(@Body() draft: SkillDraftDto) {
    return checkDraft(draft);
  }

  @Get('skills/:name')
  @Needs('read')
  @ApiOperation({ summary: 'Get a skill as a new run would have it' })
  @ApiOkResponse({ type: SkillDetailDto })
  get(@Who() { tenant }: Caller, @Param('name') name: string) {
    return getSkill(this.backend.services, tenant, name);
  }

  @Delete('skills/:name')
  @HttpCode(204)
  @ApiOperation({ summary: 'Delete a skill that the tenant has installed' })
  @ApiNoContentResponse()
  remove(@Who() caller: Caller, @Param('name') name: string) {
    return uninstall(this.backend.services.store, caller, name);
  }

  @Get('runs/:id/skills')
  @Needs('read')
  @ApiOperation({ summary: 'List the versions of the skills that a run has, and where it loaded them' })
  @ApiOkResponse({ type: RunSkillPageDto })
  async ofRun(@Who() { tenant }: Caller, @Param('id') id: string, @Query() page: RunSkillQueryDto) {
    return pageFrom(await skillsOfRun(this.backend.services.store, tenant, id), page);
  }
}

function pageFrom<T>(all: T[], { cursor, limit }: OrdinalPageQuery): Page<T> {
  return pageOf(all.slice(cursor, cursor + limit + 1), limit, () => cursor + limit);
}
