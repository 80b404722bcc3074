import { Body, Controller, Delete, Get, Param, Patch, Put, Query } from '@nestjs/common';
import { z } from 'zod';
import { pageSchema } from '../../domain/page.js';
import { Name } from '../../domain/scalars.js';
import { Schedule, ScheduleFire, ScheduleQuery, ScheduleSettings } from '../../domain/schedule.js';
import { Needs, Who } from '../../http/shared/auth.js';
import { Operation, OrdinalPageQueryDto, dto, parseOrRefuse } from '../../http/shared/dto.js';
import type { Caller } from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { Schedules, getSchedule, listFires, listSchedules } from './manage.js';

class ScheduleSettingsDto extends dto(ScheduleSettings) {}
class SchedulePatchDto extends dto(
  z
    .partialRecord(ScheduleSettings.keyof(), z.unknown())
    .refine((patch) => Object.keys(patch).length > 0, 'give at least one setting, such as paused')
    .describe('A JSON Merge Patch of the settings: objects merge, and null removes a key'),
) {}
class ScheduleQueryDto extends dto(ScheduleQuery) {}
class ScheduleDto extends dto(Schedule) {}
class SchedulePageDto extends dto(pageSchema(Schedule)) {}
class FirePageDto extends dto(pageSchema(ScheduleFire)) {}

@Controller('v1/schedules')
export class SchedulesController {
  constructor(
    private readonly store: Store,
    private readonly schedules: Schedules,
  ) {}

  @Get()
  @Needs('read')
  @Operation('List the schedules', SchedulePageDto)
  list(@Who() { tenant }: Caller, @Query() query: ScheduleQueryDto) {
    return listSchedules(this.store.db, tenant, query);
  }

  @Get(':name')
  @Needs('read')
  @Operation('Get a schedule', ScheduleDto)
  get(@Who() { tenant }: Caller, @Param('name') name: string) {
    return getSchedule(this.store.db, { tenant, name });
  }

  @Put(':name')
  @Needs('submit')
  @Operation('Make or replace a schedule', ScheduleDto)
  save(@Who() caller: Caller, @Param('name') name: string, @Body() body: ScheduleSettingsDto) {
    return this.schedules.save(caller, parseOrRefuse(Name, name, 'name'), body);
  }

  @Patch(':name')
  @Needs('submit')
  @Operation('Change some of a schedule’s settings, or pause or resume it', ScheduleDto)
  edit(@Who() caller: Caller, @Param('name') name: string, @Body() patch: SchedulePatchDto) {
    return this.schedules.edit(caller, name, { ...patch });
  }

  @Get(':name/fires')
  @Needs('read')
  @Operation('List the times that it came due, newest first', FirePageDto)
  fires(@Who() { tenant }: Caller, @Param('name') name: string, @Query() query: OrdinalPageQueryDto) {
    return listFires(this.store.db, { tenant, name }, query);
  }

  @Delete(':name')
  @Needs('submit')
  @Operation('Delete a schedule; its live runs go on')
  delete(@Who() caller: Caller, @Param('name') name: string) {
    return this.schedules.delete(caller, name);
  }
}
