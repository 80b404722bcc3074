import { Body, Controller, Delete, Get, HttpCode, Param, Post, Query, Res } from '@nestjs/common';
import {
  ApiAcceptedResponse,
  ApiHeader,
  ApiNoContentResponse,
  ApiOkResponse,
  ApiOperation,
} from '@nestjs/swagger';
import type { FastifyReply } from 'fastify';
import { getRun, listRuns } from '../../runs/read/runs.js';
import { replayRun } from '../../runs/replay.js';
import type { Caller } from '../../tenants/caller.js';
import { cancelRun, changeBudget, sendMessage } from '../../runs/steer.js';
import { submitRun } from '../../runs/submit.js';
import { deleteRun } from '../../threads/delete.js';
import { Needs, Who } from '../auth.js';
import { Backend } from '../backend.js';
import { HeldRequests } from '../held-requests.js';
import { IdempotencyKey } from '../validation.js';
import {
  BudgetChangeDto,
  MessageDto,
  ReplayRequestDto,
  RunDto,
  RunPageDto,
  RunQueryDto,
  SubmissionDto,
  WaitQueryDto,
} from './dtos.js';
import type { Upload } from '../../domain/workspace.js';
import { Uploads } from './multipart.js';

const IdempotencyHeader = ApiHeader({
  name: 'Idempotency-Key',
  required: false,
  description: 'The same key gives the same run',
});

@Controller('v1/runs')
export class RunsController {
  constructor(
    private readonly backend: Backend,
    private readonly held: HeldRequests,
  ) {}

  @Post()
  @Needs('submit')
  @HttpCode(202)
  @ApiOperation({
    summary: 'Submit a task',
    description: 'For binary or large files, send the same fields as `multipart/form-data`.',
  })
  @IdempotencyHeader
  @ApiAcceptedResponse({ type: RunDto })
  async submit(
    @Who() caller: Caller,
    @Body() body: SubmissionDto,
    @Uploads() uploads: Upload[] | undefined,
    @IdempotencyKey() key: string | undefined,
    @Query() query: WaitQueryDto,
    @Res({ passthrough: true }) reply: FastifyReply,
  ) {
    return this.get(
      caller,
      await submitRun(this.backend.services, caller, { ...body, uploads }, key),
      query,
      reply,
    );
  }

  @Get()
  @Needs('read')
  @ApiOperation({ summary: 'List runs, newest first' })
  @ApiOkResponse({ type: RunPageDto })
  list(@Who() caller: Caller, @Query() query: RunQueryDto) {
    return listRuns(this.backend.services.store.db, caller.tenant, query);
  }

  @Get(':id')
  @Needs('read')
  @ApiOperation({ summary: 'Get a run, or wait for it' })
  @ApiOkResponse({ type: RunDto })
  get(
    @Who() caller: Caller,
    @Param('id') id: string,
    @Query() { wait }: WaitQueryDto,
    @Res({ passthrough: true }) reply: FastifyReply,
  ) {
    return getRun(this.backend.services.store, caller.tenant, id, {
      waitMs: wait * 1000,
      signal: this.held.signalFor(reply),
    });
  }

  @Delete(':id')
  @Needs('submit')
  @HttpCode(204)
  @ApiOperation({ summary: 'Delete a run that has ended, with its sub-agents' })
  @ApiNoContentResponse()
  delete(@Who() caller: Caller, @Param('id') id: string) {
    return deleteRun(this.backend.services, caller, id);
  }

  @Post(':id/messages')
  @Needs('submit')
  @HttpCode(202)
  @ApiOperation({ summary: 'Steer a live run' })
  @ApiAcceptedResponse({ type: RunDto })
  async message(@Who() caller: Caller, @Param('id') id: string, @Body() { input }: MessageDto) {
    await sendMessage(this.backend.services, caller, id, input);
    return getRun(this.backend.services.store, caller.tenant, id);
  }

  @Post(':id/budget')
  @Needs('submit')
  @HttpCode(202)
  @ApiOperation({ summary: 'Set new limits; a paused run goes on' })
  @ApiAcceptedResponse({ type: RunDto })
  async budget(@Who() caller: Caller, @Param('id') id: string, @Body() limits: BudgetChangeDto) {
    await changeBudget(this.backend.services, caller, id, limits);
    return getRun(this.backend.services.store, caller.tenant, id);
  }

  @Post(':id/cancel')
  @Needs('submit')
  @HttpCode(202)
  @ApiOperation({ summary: 'Cancel a run' })
  @ApiAcceptedResponse({ type: RunDto })
  async cancel(@Who() caller: Caller, @Param('id') id: string) {
    await cancelRun(this.backend.services, caller, id);
    return getRun(this.backend.services.store, caller.tenant, id);
  }

  @Post(':id/replay')
  @Needs('submit')
  @HttpCode(202)
  @ApiOperation({ summary: 'Start a new run from the steps of this one' })
  @IdempotencyHeader
  @ApiAcceptedResponse({ type: RunDto })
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
      await replayRun(this.backend.services, caller, { ...body, runId, idempotencyKey }),
      query,
      reply,
    );
  }
}
