import { Controller, Get, HttpCode, Post } from '@nestjs/common';
import { ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import { z } from 'zod';
import { Refusal } from '../../domain/refusal.js';
import { keepHouse } from '../../housekeeping/housekeeping.js';
import { Backend } from '../backend.js';
import { dto } from '../dto.js';
import { Who } from '../auth.js';
import { type Caller, isOperator, requireOperator } from '../../tenants/caller.js';

class SystemDto extends dto(
  z.object({
    version: z.string(),
    config: z.object({ loaded_at: z.string(), error: z.string().nullable() }),
    sandbox: z.object({ backend: z.string(), problem: z.string().nullable() }),
    temporal: z.object({
      address: z.string().nullable(),
      namespace: z.string(),
      task_queue: z.string().nullable(),
    }),
  }),
) {}

class SweptDto extends dto(
  z.object({
    threads_deleted: z.int(),
    blobs_trashed: z.int(),
    blobs_deleted: z.int(),
    bytes_deleted: z.int(),
  }),
) {}

@Controller('v1')
export class SystemController {
  constructor(private readonly backend: Backend) {}

  @Get('system')
  @ApiOperation({ summary: 'The version, and where Temporal is' })
  @ApiOkResponse({ type: SystemDto })
  system(@Who() caller: Caller): SystemDto {
    const { sandbox, config } = this.backend.status();
    // It may quote any part of the config.
    const error = config.error === null || isOperator(caller) ? config.error : 'The last edit has a fault.';
    return {
      version: this.backend.version,
      sandbox,
      config: { ...config, error },
      temporal: this.backend.temporal(),
    };
  }

  @Post('system/housekeeping')
  @HttpCode(200)
  @ApiOperation({ summary: 'Apply retention and collect unused blobs now; for the operator' })
  @ApiOkResponse({ type: SweptDto })
  async housekeeping(@Who() caller: Caller): Promise<SweptDto> {
    requireOperator(caller);
    const swept = await keepHouse(this.backend.services, 0, this.backend.stopping);
    if (!swept) throw new Refusal('busy', 'Housekeeping is already under way.');
    return swept;
  }
}
