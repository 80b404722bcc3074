import { Controller, Get, Param, Query, Req, Res } from '@nestjs/common';
import { ApiHeader, ApiOkResponse, ApiOperation, ApiProduces } from '@nestjs/swagger';
import type { FastifyReply, FastifyRequest } from 'fastify';
import { Ordinal } from '../../domain/page.js';
import { hasEnded } from '../../domain/run.js';
import { followEvents, getPlan, listEvents } from '../../runs/read/events.js';
import { findRun } from '../../runs/read/runs.js';
import { getWholeResult, listSteps } from '../../runs/read/steps.js';
import { type Caller, requireRole } from '../../tenants/caller.js';
import { Needs, Who } from '../auth.js';
import { Backend } from '../backend.js';
import { HeldRequests } from '../held-requests.js';
import { parseOrRefuse } from '../validation.js';
import {
  EventPageDto,
  EventQueryDto,
  ExportQueryDto,
  InputPageDto,
  ModelRequestDto,
  RecordingDto,
  OrdinalPageQueryDto,
  PlanDto,
  StepPageDto,
} from './dtos.js';
import { streamEvents } from './event-stream.js';
import { exportRun } from '../../recordings/export.js';
import { getRequest } from '../../runs/read/request.js';
import { inputsOf } from '../../threads/read.js';

@Controller('v1/runs/:id')
export class JournalController {
  constructor(
    private readonly backend: Backend,
    private readonly held: HeldRequests,
  ) {}

  @Get('steps')
  @Needs('read')
  @ApiOperation({ summary: 'List a run’s model calls and tool calls, in transcript order' })
  @ApiOkResponse({ type: StepPageDto })
  steps(@Who() caller: Caller, @Param('id') id: string, @Query() query: OrdinalPageQueryDto) {
    return listSteps(this.backend.services.store.db, caller.tenant, id, query);
  }

  @Get('steps/:step/result')
  @Needs('read')
  @ApiOperation({ summary: 'Get a tool’s whole result, uncut' })
  @ApiProduces('text/plain')
  @ApiOkResponse({ type: String })
  async result(
    @Who() caller: Caller,
    @Param('id') id: string,
    @Param('step') step: string,
    @Res() reply: FastifyReply,
  ) {
    const result = await getWholeResult(
      this.backend.services.store,
      caller.tenant,
      id,
      parseOrRefuse(Ordinal, step, 'step'),
    );
    // A tool wrote it, so no browser may take it for a page.
    await reply.type('text/plain; charset=utf-8').header('x-content-type-options', 'nosniff').send(result);
  }

  @Get('steps/:step/request')
  @Needs('read')
  @ApiOperation({ summary: 'Get the exact request of a model step' })
  @ApiOkResponse({ type: ModelRequestDto })
  request(@Who() caller: Caller, @Param('id') id: string, @Param('step') step: string) {
    return getRequest(this.backend.services, caller.tenant, id, parseOrRefuse(Ordinal, step, 'step'));
  }

  @Get('messages')
  @Needs('read')
  @ApiOperation({ summary: 'List a run’s task and the messages that steered it' })
  @ApiOkResponse({ type: InputPageDto })
  async inputs(@Who() caller: Caller, @Param('id') id: string) {
    const { db } = this.backend.services.store;
    const texts = await inputsOf(db, (await findRun(db, caller.tenant, id)).id);
    return { data: texts.map((text) => ({ text })), next_cursor: null };
  }

  @Get('export')
  @Needs('read')
  @ApiOperation({ summary: 'Get a redacted recording of a run and its sub-agents, for `perdure verify`' })
  @ApiOkResponse({ type: RecordingDto })
  export(@Who() caller: Caller, @Param('id') id: string, @Query() { context }: ExportQueryDto) {
    if (context) requireRole(caller, 'admin');
    return exportRun(this.backend.services, caller.tenant, id, { withContext: context });
  }

  @Get('plan')
  @Needs('read')
  @ApiOperation({ summary: 'Get the plan, or the progress, of a run with a directed strategy' })
  @ApiOkResponse({ type: PlanDto })
  plan(@Who() caller: Caller, @Param('id') id: string) {
    return getPlan(this.backend.services.store.db, caller.tenant, id);
  }

  @Get('events')
  @Needs('read')
  @ApiOperation({ summary: 'List a run’s events, or stream them with `Accept: text/event-stream`' })
  @ApiHeader({ name: 'Last-Event-ID', required: false })
  @ApiProduces('application/json', 'text/event-stream')
  @ApiOkResponse({ type: EventPageDto })
  async events(
    @Who() caller: Caller,
    @Param('id') id: string,
    @Query() query: EventQueryDto,
    @Req() { headers }: FastifyRequest,
    @Res() reply: FastifyReply,
  ) {
    const { store } = this.backend.services;
    const run = await findRun(store.db, caller.tenant, id);
    if (!/text\/event-stream/i.test(headers.accept ?? ''))
      return reply.send(await listEvents(store.db, run, query));

    const afterId = parseOrRefuse(Ordinal, headers['last-event-id'] ?? query.cursor, 'Last-Event-ID');
    // Only a 204 keeps an EventSource from reconnecting for ever.
    if (hasEnded(run) && afterId >= run.last_event_id) return reply.status(204).send();
    const signal = this.held.signalFor(reply);
    return streamEvents(reply, followEvents(store, run, afterId, signal), signal);
  }
}
