import { Body, Controller, Delete, Get, HttpCode, Param, Post, Query, Res } from '@nestjs/common';
import { ApiAcceptedResponse, ApiOperation } from '@nestjs/swagger';
import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { BudgetChange } from '../../domain/budget.js';
import { mapPage, pageSchema } from '../../domain/page.js';
import { Refusal } from '../../domain/refusal.js';
import { Message, ReplayRequest, Run, RunQuery, Submission } from '../../domain/run.js';
import type { Upload } from '../../domain/workspace.js';
import {
  type Caller,
  Replays,
  Steering,
  Submissions,
  TOKEN_HAS_ENDED,
  deleteRun,
  getRun,
  hasTokenEnded,
  listRuns,
  requireOnly,
  showRun,
} from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { Workspaces } from '../../platform/workspace/workspaces.js';
import { Needs, Who } from '../shared/auth.js';
import { IdempotencyKey, Operation, dto } from '../shared/dto.js';
import { HeldRequests } from '../shared/streams.js';
import { Uploads } from './multipart.js';

const WaitQuery = z.strictObject({
  wait: z.coerce
    .number('expected a number of seconds')
    .min(0)
    .max(3600)
    .default(0)
    .describe('Seconds to hold while the run is `queued` or `running`'),
});

const GrantQuery = z.strictObject({ tool: z.string().max(256).optional().describe('Default: every tool') });

/** Any other filter would tell a token about fields that it is not shown. */
const FILTERS_OF_TOKENS = new Set([
  'status',
  'waiting_for',
  'agent',
  'thread_id',
  'parent_run_id',
  'created_after',
  'created_before',
  'limit',
  'cursor',
]);

class SubmissionDto extends dto(Submission) {}
class MessageDto extends dto(Message) {}
class ReplayRequestDto extends dto(ReplayRequest) {}
class GrantQueryDto extends dto(GrantQuery) {}
class BudgetChangeDto extends dto(
  BudgetChange.refine((limits) => Object.keys(limits).length > 0, 'give at least one limit, such as max_usd'),
) {}
class WaitQueryDto extends dto(WaitQuery) {}
class RunQueryDto extends dto(RunQuery) {}

class RunDto extends dto(Run) {}
class RunPageDto extends dto(pageSchema(Run)) {}

@Controller('v1/runs')
export class RunsController {
  constructor(
    private readonly store: Store,
    private readonly workspaces: Workspaces,
    private readonly held: HeldRequests,
    private readonly submissions: Submissions,
    private readonly steering: Steering,
    private readonly replays: Replays,
  ) {}

  @Post()
  @Needs('submit', { token: 'filtered', dedupesItself: true })
  @HttpCode(202)
  @ApiOperation({
    summary: 'Submit a task',
    description: 'For binary or large files, send the same fields as `multipart/form-data`.',
  })
  @ApiAcceptedResponse({ type: RunDto })
  async submit(
    @Who() caller: Caller,
    @Body() body: SubmissionDto,
    @Uploads() uploads: Upload[] | undefined,
    @IdempotencyKey() key: string | undefined,
    @Query() query: WaitQueryDto,
    @Res({ passthrough: true }) reply: FastifyReply,
  ) {
    return this.get(caller, await this.submissions.submit(caller, { ...body, uploads }, key), query, reply);
  }

  @Get()
  @Needs('read', { token: 'filtered' })
  @Operation('List runs, newest first', RunPageDto)
  async list(@Who() caller: Caller, @Query() query: RunQueryDto) {
    requireOnly(caller, query, FILTERS_OF_TOKENS);
    return mapPage(await listRuns(this.store, caller.tenant, query, caller.token), (run) =>
      showRun(caller, run),
    );
  }

  @Get(':id')
  @Needs('read', { token: 'run' })
  @Operation('Get a run, or wait for it', RunDto)
  async get(
    @Who() caller: Caller,
    @Param('id') id: string,
    @Query() { wait }: WaitQueryDto,
    @Res({ passthrough: true }) reply: FastifyReply,
  ) {
    const run = await getRun(this.store, caller.tenant, id, {
      waitMs: wait * 1000,
      signal: this.held.signalFor(reply),
    });
    if (wait > 0 && (await hasTokenEnded(this.store.db, caller)))
      throw new Refusal('unauthorized', TOKEN_HAS_ENDED);
    return showRun(caller, run);
  }

  @Delete(':id')
  @Needs('submit')
  @Operation('Delete a run that has ended, with its sub-agents')
  delete(@Who() caller: Caller, @Param('id') id: string) {
    return deleteRun(this.store, this.workspaces, caller, id);
  }

  @Post(':id/messages')
  @Needs('submit', { token: 'run', dedupesItself: true })
  @Operation(
    {
      summary: 'Steer a live run',
      description: 'A pending approval stays pending. Once the run has its answer, this gets 409.',
    },
    RunDto,
    202,
  )
  async message(
    @Who() caller: Caller,
    @Param('id') id: string,
    @Body() { input }: MessageDto,
    @IdempotencyKey() key: string | undefined,
  ) {
    await this.steering.sendMessage(caller, id, input, key);
    return showRun(caller, await getRun(this.store, caller.tenant, id));
  }

  @Post(':id/budget')
  @Needs('submit')
  @Operation(
    {
      summary: 'Set new limits; a paused run goes on',
      description: 'The values are new totals, and not additions. A limit that is left out stays as it is.',
    },
    RunDto,
    202,
  )
  async budget(@Who() caller: Caller, @Param('id') id: string, @Body() limits: BudgetChangeDto) {
    await this.steering.changeBudget(caller, id, limits);
    return getRun(this.store, caller.tenant, id);
  }

  @Delete(':id/grants')
  @Needs('approve')
  @Operation('Take back what was allowed for the rest of the run', RunDto)
  async withdrawGrants(@Who() caller: Caller, @Param('id') id: string, @Query() { tool }: GrantQueryDto) {
    await this.steering.withdrawGrants(caller, id, tool);
    return getRun(this.store, caller.tenant, id);
  }

  @Post(':id/cancel')
  @Needs('submit', { token: 'run' })
  @Operation(
    {
      summary: 'Cancel a run',
      description: 'Calls to the model and to tools that are in flight are cut off.',
    },
    RunDto,
    202,
  )
  async cancel(@Who() caller: Caller, @Param('id') id: string) {
    await this.steering.cancel(caller, id);
    return showRun(caller, await getRun(this.store, caller.tenant, id));
  }

  @Post(':id/replay')
  @Needs('submit', { dedupesItself: true })
  @Operation('Start a new run from the steps of this one', RunDto, 202)
  async replay(
    @Who() caller: Caller,
    @Param('id') runId: string,
    @Body() body: ReplayRequestDto,
    @IdempotencyKey() idempotencyKey: string | undefined,
    @Query() query: WaitQueryDto,
    @Res({ passthrough: true }) reply: FastifyReply,
  ) {
    return this.get(
      caller,
      await this.replays.replay(caller, { ...body, runId, idempotencyKey }),
      query,
      reply,
    );
  }
}
