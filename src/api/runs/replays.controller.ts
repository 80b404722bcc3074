import { Body, Controller, HttpCode, Post } from '@nestjs/common';
import { ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import { pageSchema } from '../../domain/page.js';
import { BulkReplay, Replayed } from '../../domain/run.js';
import { replayFailedRuns } from '../../runs/bulk-replay.js';
import type { Caller } from '../../tenants/caller.js';
import { Needs, Who } from '../auth.js';
import { Backend } from '../backend.js';
import { dto } from '../dto.js';

class BulkReplayDto extends dto(BulkReplay) {}
class ReplayedPageDto extends dto(pageSchema(Replayed)) {}

@Controller('v1/replays')
export class ReplaysController {
  constructor(private readonly backend: Backend) {}

  @Post()
  @Needs('submit')
  @HttpCode(200)
  @ApiOperation({ summary: 'Replay the failed runs that match, and have not been replayed' })
  @ApiOkResponse({ type: ReplayedPageDto })
  replay(@Who() caller: Caller, @Body() body: BulkReplayDto) {
    return replayFailedRuns(this.backend.services, caller, body);
  }
}
