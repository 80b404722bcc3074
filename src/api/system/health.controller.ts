import { Controller, Get } from '@nestjs/common';
import { ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import { z } from 'zod';
import { Refusal } from '../../domain/refusal.js';
import { Public } from '../auth.js';
import { Backend } from '../backend.js';
import { dto } from '../dto.js';

class HealthDto extends dto(z.object({ status: z.string() })) {}

@Controller()
export class HealthController {
  constructor(private readonly backend: Backend) {}

  @Get('healthz')
  @Public()
  @ApiOperation({ summary: 'Whether the process is up' })
  @ApiOkResponse({ type: HealthDto })
  health() {
    return { status: 'ok' };
  }

  @Get('readyz')
  @Public()
  @ApiOperation({ summary: 'Whether runs can be served' })
  @ApiOkResponse({ type: HealthDto })
  async ready() {
    const down = await this.backend.whatIsDown();
    if (down.length > 0) throw new Refusal('not_ready', `Not ready: ${down.join(', ')}.`);
    return { status: 'ready' };
  }
}
