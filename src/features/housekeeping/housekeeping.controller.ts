import { Controller, HttpCode, Post } from '@nestjs/common';
import { ApiOkResponse, ApiOperation, ApiTags } from '@nestjs/swagger';
import { z } from 'zod';
import { Refusal } from '../../domain/refusal.js';
import { Who } from '../../http/shared/auth.js';
import { dto } from '../../http/shared/dto.js';
import { type Caller, requireOperator } from '../../kernel/index.js';
import { ThisProcess } from '../../platform/service/process.js';
import { Housekeeping } from './housekeeping.js';

class SweptDto extends dto(
  z.object({
    threads_deleted: z.int(),
    blobs_trashed: z.int(),
    blobs_deleted: z.int(),
    bytes_deleted: z.int(),
  }),
) {}

@Controller('v1/system')
@ApiTags('System')
export class HousekeepingController {
  constructor(
    private readonly housekeeping: Housekeeping,
    private readonly process: ThisProcess,
  ) {}

  @Post('housekeeping')
  @HttpCode(200)
  @ApiOperation({
    operationId: 'SystemController_housekeeping',
    summary: 'Apply retention and collect unused blobs now; for the operator',
  })
  @ApiOkResponse({ type: SweptDto })
  async sweep(@Who() caller: Caller): Promise<SweptDto> {
    requireOperator(caller);
    const swept = await this.housekeeping.sweep(0, this.process.stopping);
    if (!swept) throw new Refusal('busy', 'Housekeeping is already under way.');
    return swept;
  }
}
