import { Body, Controller, Get, Param, Post, Query } from '@nestjs/common';
import { Feedback, NewFeedback } from '../../domain/feedback.js';
import { pageSchema } from '../../domain/page.js';
import { Needs, Who } from '../../http/shared/auth.js';
import { Operation, OrdinalPageQueryDto, dto } from '../../http/shared/dto.js';
import type { Caller } from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { giveFeedback, listFeedback } from './feedback.js';

class NewFeedbackDto extends dto(NewFeedback) {}
class FeedbackDto extends dto(Feedback) {}
class FeedbackPageDto extends dto(pageSchema(Feedback)) {}

@Controller('v1/runs/:id/feedback')
export class FeedbackController {
  constructor(private readonly store: Store) {}

  @Post()
  @Needs('submit', { token: 'run' })
  @Operation('Score a run, with a comment', FeedbackDto, 201)
  give(@Who() caller: Caller, @Param('id') id: string, @Body() body: NewFeedbackDto) {
    return giveFeedback(this.store, caller, id, body);
  }

  @Get()
  @Needs('read')
  @Operation('List what has been said of a run', FeedbackPageDto)
  list(@Who() { tenant }: Caller, @Param('id') id: string, @Query() query: OrdinalPageQueryDto) {
    return listFeedback(this.store.db, tenant, id, query);
  }
}
