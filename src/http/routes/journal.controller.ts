import { Controller, Get, Param, Query, Req, Res } from '@nestjs/common';
import { ApiHeader, ApiProduces } from '@nestjs/swagger';
import type { FastifyReply, FastifyRequest } from 'fastify';
import { z } from 'zod';
import { RunEvent } from '../../domain/event.js';
import { OrdinalPageQuery, mapPage, pageSchema } from '../../domain/page.js';
import { ModelRequest } from '../../domain/prompt.js';
import { RunInput, hasEnded } from '../../domain/run.js';
import { Ordinal } from '../../domain/scalars.js';
import { Step } from '../../domain/step.js';
import {
  type Caller,
  LiveConfig,
  findRun,
  followShownEvents,
  getPlan,
  getRequest,
  getWholeResult,
  listEvents,
  listInputs,
  listSteps,
  requireRootFor,
  requireToolsShown,
  showEvents,
  showInput,
  showStep,
} from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { Needs, Who } from '../shared/auth.js';
import { Operation, OrdinalPageQueryDto, dto, parseOrRefuse } from '../shared/dto.js';
import { HeldRequests, streamEvents } from '../shared/streams.js';

class StepPageDto extends dto(pageSchema(Step)) {}
class EventPageDto extends dto(pageSchema(RunEvent)) {}
class PlanDto extends dto(
  z.object({ plan: z.unknown().describe('Null if the strategy has published none') }),
) {}
class EventQueryDto extends dto(
  OrdinalPageQuery.extend({
    type: z
      .string()
      .regex(/^[a-z.]{1,32}$/)
      .optional()
      .describe('Of a list: only this type'),
  }),
) {}
class InputPageDto extends dto(pageSchema(RunInput)) {}
class ModelRequestDto extends dto(ModelRequest) {}

@Controller('v1/runs/:id')
export class JournalController {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly held: HeldRequests,
  ) {}

  @Get('steps')
  @Needs('read', { token: 'run' })
  @Operation(
    {
      summary: 'List a run’s model calls and tool calls, in transcript order',
      description: 'Steps are numbered from 1.',
    },
    StepPageDto,
  )
  async steps(@Who() caller: Caller, @Param('id') id: string, @Query() query: OrdinalPageQueryDto) {
    const { db } = this.store;
    const run = await findRun(db, caller.tenant, id);
    return mapPage(await listSteps(db, caller.tenant, id, query), (step) => showStep(caller, run, step));
  }

  @Get('steps/:step/result')
  @Needs('read', { token: 'run' })
  @Operation({ summary: 'Get a tool’s whole result, uncut', description: 'The reply is text.' }, String)
  @ApiProduces('text/plain')
  async result(
    @Who() caller: Caller,
    @Param('id') id: string,
    @Param('step') step: string,
    @Res() reply: FastifyReply,
  ) {
    requireToolsShown(caller);
    const result = await getWholeResult(this.store, caller.tenant, id, parseOrRefuse(Ordinal, step, 'step'));
    // A tool wrote it, so no browser may take it for a page.
    await reply.type('text/plain; charset=utf-8').header('x-content-type-options', 'nosniff').send(result);
  }

  @Get('steps/:step/request')
  @Needs('read')
  @Operation(
    {
      summary: 'Get the exact request of a model step',
      description:
        'The reply has what the model was sent twice: as messages, and as the provider’s own `body`.',
    },
    ModelRequestDto,
  )
  request(@Who() caller: Caller, @Param('id') id: string, @Param('step') step: string) {
    return getRequest(
      this.store.db,
      this.live.current.models,
      caller.tenant,
      id,
      parseOrRefuse(Ordinal, step, 'step'),
    );
  }

  @Get('messages')
  @Needs('read', { token: 'run' })
  @Operation(
    {
      summary: 'List a run’s task and the messages that steered it',
      description: 'Each has its `files`, and the `step` that first read it.',
    },
    InputPageDto,
  )
  async inputs(@Who() caller: Caller, @Param('id') id: string) {
    const { db } = this.store;
    requireRootFor(caller, await findRun(db, caller.tenant, id));
    const inputs = await listInputs(db, id);
    return { data: inputs.map((input) => showInput(caller, input)), next_cursor: null };
  }

  @Get('plan')
  @Needs('read')
  @Operation('Get the plan, or the progress, of a run with a directed strategy', PlanDto)
  plan(@Who() caller: Caller, @Param('id') id: string) {
    return getPlan(this.store.db, caller.tenant, id);
  }

  @Get('events')
  @Needs('read', { token: 'run' })
  @Operation('List a run’s events, or stream them with `Accept: text/event-stream`', EventPageDto)
  @ApiHeader({ name: 'Last-Event-ID', required: false })
  @ApiProduces('application/json', 'text/event-stream')
  async events(
    @Who() caller: Caller,
    @Param('id') id: string,
    @Query() query: EventQueryDto,
    @Req() { headers }: FastifyRequest,
    @Res() reply: FastifyReply,
  ) {
    const { store } = this;
    const run = await findRun(store.db, caller.tenant, id);
    if (!/text\/event-stream/i.test(headers.accept ?? '')) {
      const page = await listEvents(store.db, run, query);
      return reply.send({ ...page, data: await showEvents(store.db, caller, run, page.data) });
    }

    const afterId = parseOrRefuse(Ordinal, headers['last-event-id'] ?? query.cursor, 'Last-Event-ID');
    // Only a 204 keeps an EventSource from reconnecting for ever.
    if (hasEnded(run) && afterId >= run.last_event_id) return reply.status(204).send();
    const signal = this.held.signalFor(reply);
    return streamEvents(reply, followShownEvents(store, caller, run, { afterId, signal }), signal);
  }
}
