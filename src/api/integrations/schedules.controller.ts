import { Body, Controller, Delete, Get, HttpCode, Param, Patch, Put, Query } from '@nestjs/common';
import { ApiNoContentResponse, ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import { z } from 'zod';
import { pageSchema } from '../../domain/page.js';
import { Name } from '../../domain/scalars.js';
import { Schedule, ScheduleFire, ScheduleQuery, ScheduleSettings } from '../../domain/schedule.js';
import {
  deleteSchedule,
  getSchedule,
  listFires,
  listSchedules,
  pauseSchedule,
  saveSchedule,
} from '../../schedules/manage.js';
import type { Caller } from '../../tenants/caller.js';
import { Needs, Who } from '../auth.js';
import { Backend } from '../backend.js';
import { dto } from '../dto.js';
import { OrdinalPageQueryDto } from '../runs/dtos.js';
import { parseOrRefuse } from '../validation.js';

class ScheduleSettingsDto extends dto(ScheduleSettings) {}
class PauseDto extends dto(z.strictObject({ paused: z.boolean() })) {}
class ScheduleQueryDto extends dto(ScheduleQuery) {}
class ScheduleDto extends dto(Schedule) {}
class SchedulePageDto extends dto(pageSchema(Schedule)) {}
class FirePageDto extends dto(pageSchema(ScheduleFire)) {}

@Controller('v1/schedules')
export class SchedulesController {
  constructor(private readonly backend: Backend) {}

  @Get()
  @Needs('read')
  @ApiOperation({ summary: 'List the schedules' })
  @ApiOkResponse({ type: SchedulePageDto })
  list(@Who() { tenant }: Caller, @Query() query: ScheduleQueryDto) {
    return listSchedules(this.backend.services.store.db, tenant, query);
  }

  @Get(':name')
  @Needs('read')
  @ApiOperation({ summary: 'Get a schedule' })
  @ApiOkResponse({ type: ScheduleDto })
  get(@Who() { tenant }: Caller, @Param('name') name: string) {
    return getSchedule(this.backend.services.store.db, { tenant, name });
  }

  @Put(':name')
  @Needs('submit')
  @ApiOperation({ summary: 'Make or replace a schedule' })
  @ApiOkResponse({ type: ScheduleDto })
  save(@Who() caller: Caller, @Param('name') name: string, @Body() body: ScheduleSettingsDto) {
    return saveSchedule(this.backend.services, caller, parseOrRefuse(Name, name, 'name'), body);
  }

  @Patch(':name')
  @Needs('submit')
  @ApiOperation({ summary: 'Pause a schedule, or resume it' })
  @ApiOkResponse({ type: ScheduleDto })
  pause(@Who() caller: Caller, @Param('name') name: string, @Body() { paused }: PauseDto) {
    return pauseSchedule(this.backend.services, caller, name, paused);
  }

  @Get(':name/fires')
  @Needs('read')
  @ApiOperation({ summary: 'List the times that it came due, newest first' })
  @ApiOkResponse({ type: FirePageDto })
  fires(@Who() { tenant }: Caller, @Param('name') name: string, @Query() query: OrdinalPageQueryDto) {
    return listFires(this.backend.services.store.db, { tenant, name }, query);
  }

  @Delete(':name')
  @Needs('submit')
  @HttpCode(204)
  @ApiOperation({ summary: 'Delete a schedule; its live runs go on' })
  @ApiNoContentResponse()
  delete(@Who() caller: Caller, @Param('name') name: string) {
    return deleteSchedule(this.backend.services, caller, name);
  }
}
