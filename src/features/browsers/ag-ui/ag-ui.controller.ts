import { Body, Controller, Param, Post, Res } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { Needs, Who } from '../../../http/shared/auth.js';
import { dto } from '../../../http/shared/dto.js';
import { type Caller, requireRole } from '../../../kernel/index.js';
import { Exchanges } from '../../protocols/exchange.js';
import { followAnswer, nothingHeld } from '../answer.js';
import { Chat } from '../chat.js';
import { Streams, streamJson } from '../stream.js';
import { eventsOf } from './events.js';
import { AgUiInput, decisionIn, heldIn, userMessageOf } from './request.js';

class AgUiInputDto extends dto(AgUiInput) {}

@Controller('v1/agents/:name/ag-ui')
export class AgUiController {
  constructor(private readonly exchanges: Exchanges) {}

  @Post()
  @Needs('submit', { token: 'filtered', dedupesItself: true })
  @Streams('Send a message, resume from interrupts or rejoin a chat, in AG-UI 1.0')
  async run(
    @Who() caller: Caller,
    @Param('name') agent: string,
    @Body() input: AgUiInputDto,
    @Res() reply: FastifyReply,
  ) {
    const exchange = this.exchanges.open(caller, reply);
    const chat = await Chat.open(exchange, agent, input.threadId);
    const message = userMessageOf(input);
    if (!message && !caller.token) requireRole(caller, 'read');
    const decide = (wanted: 'resolved' | 'cancelled') => {
      const entries = (input.resume ?? []).filter(({ status }) => status === wanted);
      return entries.length > 0 ? chat.decide((approval) => decisionIn(entries, approval)) : undefined;
    };

    await decide('resolved');
    const runId = message
      ? await chat.send(message)
      : ((await chat.liveRuns())[0] ?? (await chat.latestRun()));
    // A client must cancel its interrupts to send a new message. That message has then cancelled their run.
    await decide('cancelled');
    if (!runId) return streamJson(exchange, eventsOf(input));

    reply.header('x-perdure-run-id', runId);
    if (message)
      return streamJson(
        exchange,
        eventsOf(input, { runId, updates: followAnswer(exchange, runId, heldIn(input)) }),
      );
    // The page has lost its messages. It gets those up to this run's input, and then the run from its start.
    const past = (await chat.history()).filter((each) => each.runId <= runId && each.id !== runId);
    return streamJson(
      exchange,
      eventsOf(input, { runId, past, updates: followAnswer(exchange, runId, nothingHeld()) }),
    );
  }
}
