import { Body, Controller, Post } from '@nestjs/common';
import { ApiBody } from '@nestjs/swagger';
import { z } from 'zod';
import { BulkCancel, BulkDecision, BulkReplay, Cancelled, Decided, Replayed } from '../../domain/bulk.js';
import { pageSchema } from '../../domain/page.js';
import { BulkCancels, BulkDecisions, BulkReplays, type Caller } from '../../kernel/index.js';
import { Needs, Who } from '../shared/auth.js';
import { Operation, dto, parseOrRefuse } from '../shared/dto.js';

class BulkReplayDto extends dto(BulkReplay) {}
class BulkCancelDto extends dto(BulkCancel) {}
class ReplayedPageDto extends dto(pageSchema(Replayed)) {}
class CancelledPageDto extends dto(pageSchema(Cancelled)) {}
class DecidedPageDto extends dto(pageSchema(Decided)) {}

/** Does one thing to every run that matches a filter. */
@Controller('v1')
export class BulkController {
  constructor(
    private readonly replays: BulkReplays,
    private readonly cancels: BulkCancels,
    private readonly decisions: BulkDecisions,
  ) {}

  @Post('replays')
  @Needs('submit')
  @Operation('Replay the failed runs that match, or those in which a tool failed, once each', ReplayedPageDto)
  replay(@Who() caller: Caller, @Body() body: BulkReplayDto) {
    return this.replays.replayMatching(caller, body);
  }

  @Post('cancellations')
  @Needs('submit')
  @Operation('Cancel the live runs that match', CancelledPageDto)
  cancel(@Who() caller: Caller, @Body() body: BulkCancelDto) {
    return this.cancels.cancelMatching(caller, body);
  }

  @Post('decisions')
  @Needs('approve')
  @Operation('Take one decision on many approvals, with an outcome for each', DecidedPageDto)
  // A class cannot extend a union, so this body has no DTO.
  @ApiBody({ schema: z.toJSONSchema(BulkDecision, { target: 'openapi-3.0', io: 'input' }) as object })
  decide(@Who() caller: Caller, @Body() body: unknown) {
    return this.decisions.decideMany(caller, parseOrRefuse(BulkDecision, body ?? {}));
  }
}
