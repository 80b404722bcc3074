import { Controller, Get, Param, Query } from '@nestjs/common';
import { ApiOkResponse, ApiOperation, ApiTags } from '@nestjs/swagger';
import { z } from 'zod';
import { RecordedRun, Recording } from '../../domain/recording.js';
import { Needs, Who } from '../../http/shared/auth.js';
import { dto } from '../../http/shared/dto.js';
import { type Caller, requireRole } from '../../kernel/index.js';
import { Exporter } from './export.js';

class ExportQueryDto extends dto(
  z.strictObject({
    context: z.stringbool().default(false).describe('Keeps the values of `context`; for admins'),
  }),
) {}
/** `runs` is described as a plain list, since some tools for OpenAPI cannot read a tuple with a rest. */
class RecordingDto extends dto(
  Recording.extend({ runs: z.array(RecordedRun).min(1).describe('The run, then its sub-agents') }),
) {}

@Controller('v1/runs/:id')
@ApiTags('Journal')
export class RecordingsController {
  constructor(private readonly exporter: Exporter) {}

  @Get('export')
  @Needs('read')
  @ApiOperation({
    operationId: 'JournalController_export',
    summary: 'Get a redacted recording of a run and its sub-agents, for `perdure verify`',
    description: 'Only an admin may ask for `context=true`.',
  })
  @ApiOkResponse({ type: RecordingDto })
  export(@Who() caller: Caller, @Param('id') id: string, @Query() { context }: ExportQueryDto) {
    if (context) requireRole(caller, 'admin');
    return this.exporter.export(caller.tenant, id, { withContext: context });
  }
}
