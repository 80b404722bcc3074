import { Body, Controller, Post } from '@nestjs/common';
import { pageSchema } from '../../domain/page.js';
import { BulkReplay, Replayed } from '../../domain/run.js';
import { BulkReplays, type Caller } from '../../kernel/index.js';
import { Needs, Who } from '../shared/auth.js';
import { Operation, dto } from '../shared/dto.js';

class BulkReplayDto extends dto(BulkReplay) {}
class ReplayedPageDto extends dto(pageSchema(Replayed)) {}

@Controller('v1/replays')
export class ReplaysController {
  constructor(private readonly bulk: BulkReplays) {}

  @Post()
  @Needs('submit')
  @Operation('Replay the failed runs that match, and have not been replayed', ReplayedPageDto)
  replay(@Who() caller: Caller, @Body() body: BulkReplayDto) {
    return this.bulk.replayFailed(caller, body);
  }
}
