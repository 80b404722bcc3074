import { Body, Controller, Delete, Get, Param, Post, Query } from '@nestjs/common';
import { Allowance, AllowanceQuery } from '../../domain/allowance.js';
import { pageSchema } from '../../domain/page.js';
import { NewPause, Pause } from '../../domain/wait.js';
import { type Caller, LiveConfig, Pauses, listAllowances } from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { Needs, Who } from '../shared/auth.js';
import { Operation, dto } from '../shared/dto.js';

class NewPauseDto extends dto(NewPause) {}
class PauseDto extends dto(Pause) {}
class PausePageDto extends dto(pageSchema(Pause)) {}
class AllowanceQueryDto extends dto(AllowanceQuery) {}
class AllowancePageDto extends dto(pageSchema(Allowance)) {}

/** What keeps steps from starting, besides a run's own budget and policy: pauses and allowances. */
@Controller('v1')
export class LimitsController {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly pauses: Pauses,
  ) {}

  @Post('pauses')
  @Operation(
    {
      summary: 'Keep every matching step from starting; with no filter, those of the whole tenant',
      description:
        'Once this has answered, no matching step starts. The filters are `agent`, `tool` and `run_id`.',
    },
    PauseDto,
    201,
  )
  pause(@Who() caller: Caller, @Body() body: NewPauseDto) {
    return this.pauses.create(caller, body);
  }

  @Get('pauses')
  @Needs('read')
  @Operation('List the pauses, oldest first', PausePageDto)
  listPauses(@Who() caller: Caller) {
    return this.pauses.list(caller);
  }

  @Delete('pauses/:id')
  @Operation('Lift a pause')
  resume(@Who() caller: Caller, @Param('id') id: string) {
    return this.pauses.lift(caller, id);
  }

  @Get('allowances')
  @Needs('read')
  @Operation(
    {
      summary: 'List the limits on what tools do, with what is used of each',
      description:
        'Each is `{ name, period, limit, used }`. With `run_id`, the list also says what that run has used.',
    },
    AllowancePageDto,
  )
  allowances(@Who() caller: Caller, @Query() query: AllowanceQueryDto) {
    return listAllowances(this.store.db, this.live.current, caller, query);
  }
}
