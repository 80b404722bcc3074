import { Body, Controller, Delete, Get, Param, Post, Query } from '@nestjs/common';
import { OrdinalPageQuery, type Page, pageOf, pageSchema } from '../../domain/page.js';
import { RunSkill, SkillCheck, SkillDetail, SkillDraft, SkillInfo } from '../../domain/skills.js';
import { Needs, Who } from '../../http/shared/auth.js';
import { Operation, dto } from '../../http/shared/dto.js';
import type { Caller } from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { uninstall } from './installed.js';
import { Skills, checkDraft, getSkill, skillsOfRun } from './skills.js';

class SkillQueryDto extends dto(OrdinalPageQuery.extend({ status: SkillInfo.shape.status.optional() })) {}
class RunSkillQueryDto extends dto(OrdinalPageQuery) {}
class SkillDraftDto extends dto(SkillDraft) {}
class SkillPageDto extends dto(pageSchema(SkillInfo)) {}
class SkillDetailDto extends dto(SkillDetail) {}
class SkillCheckDto extends dto(SkillCheck) {}
class RunSkillPageDto extends dto(pageSchema(RunSkill)) {}

@Controller('v1')
export class SkillsController {
  constructor(
    private readonly store: Store,
    private readonly skills: Skills,
  ) {}

  @Get('skills')
  @Needs('read')
  @Operation('List skills by name, with the reason for each that is skipped or overridden', SkillPageDto)
  async list(@Who() { tenant }: Caller, @Query() { status, ...page }: SkillQueryDto) {
    const all = (await this.skills.catalogue(tenant)).map(({ info }) => info);
    return pageFrom(status ? all.filter((info) => info.status === status) : all, page);
  }

  @Post('skills/validate')
  @Needs('read')
  @Operation('Say whether a SKILL.md would load, and where it departs from the format', SkillCheckDto)
  validate(@Body() draft: SkillDraftDto) {
    return checkDraft(draft);
  }

  @Get('skills/:name')
  @Needs('read')
  @Operation('Get a skill as a new run would have it', SkillDetailDto)
  get(@Who() { tenant }: Caller, @Param('name') name: string) {
    return getSkill(this.skills, tenant, name);
  }

  @Delete('skills/:name')
  @Operation('Delete a skill that the tenant has installed')
  remove(@Who() caller: Caller, @Param('name') name: string) {
    return uninstall(this.store, caller, name);
  }

  @Get('runs/:id/skills')
  @Needs('read')
  @Operation('List the versions of the skills that a run has, and where it loaded them', RunSkillPageDto)
  async ofRun(@Who() { tenant }: Caller, @Param('id') id: string, @Query() page: RunSkillQueryDto) {
    return pageFrom(await skillsOfRun(this.store, tenant, id), page);
  }
}

function pageFrom<T>(all: T[], { cursor, limit }: OrdinalPageQuery): Page<T> {
  return pageOf(all.slice(cursor, cursor + limit + 1), limit, () => cursor + limit);
}
