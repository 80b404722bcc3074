import { Body, Controller, Get, Param, Post, Res } from '@nestjs/common';
import { ApiNoContentResponse } from '@nestjs/swagger';
import type { FastifyReply } from 'fastify';
import { pageSchema } from '../../../domain/page.js';
import { Refusal } from '../../../domain/refusal.js';
import { Needs, Who } from '../../../http/shared/auth.js';
import { Operation, dto } from '../../../http/shared/dto.js';
import type { Caller } from '../../../kernel/index.js';
import { type Exchange, Exchanges } from '../../protocols/exchange.js';
import { followAnswer, nothingHeld } from '../answer.js';
import { Chat } from '../chat.js';
import { Streams, streamJson } from '../stream.js';
import { chunksOf } from './chunks.js';
import { UiChatRequest, UiMessage, decisionIn, heldIn, messageAtIssue, userMessageOf } from './request.js';

class UiChatRequestDto extends dto(UiChatRequest) {}
class UiMessagePageDto extends dto(pageSchema(UiMessage)) {}

@Controller('v1/agents/:name/ai-sdk')
export class AiSdkController {
  constructor(private readonly exchanges: Exchanges) {}

  @Post()
  @Needs('submit', { token: 'filtered', dedupesItself: true })
  @Streams('Send a message or a decision from `useChat`, and stream the answer')
  async send(
    @Who() caller: Caller,
    @Param('name') agent: string,
    @Body() body: UiChatRequestDto,
    @Res() reply: FastifyReply,
  ) {
    const exchange = this.exchanges.open(caller, reply);
    const chat = await Chat.open(exchange, agent, body.id);
    const message = messageAtIssue(body);
    if (message.role === 'user') {
      const again = body.trigger === 'regenerate-message';
      return streamAnswer(exchange, await chat.send(userMessageOf(message), { again }));
    }
    if (!(await chat.hasRun(message.id)))
      throw Refusal.ofField(
        'messages',
        `"${message.id}" is no answer of this chat; end with the user’s message`,
      );
    await chat.decide((approval) => decisionIn(message, approval));
    return streamAnswer(exchange, message.id, message);
  }

  @Get(':chat/stream')
  @Needs('read', { token: 'filtered' })
  @Streams('Stream a chat’s unfinished answer from its start')
  @ApiNoContentResponse({ description: 'No answer is under way' })
  async resume(
    @Who() caller: Caller,
    @Param('name') agent: string,
    @Param('chat') name: string,
    @Res() reply: FastifyReply,
  ) {
    const exchange = this.exchanges.open(caller, reply);
    const [runId] = await (await Chat.open(exchange, agent, name)).liveRuns();
    await (runId ? streamAnswer(exchange, runId) : reply.status(204).send());
  }

  @Get(':chat/messages')
  @Needs('read', { token: 'filtered' })
  @Operation('List the inputs and answers of a chat’s latest runs, as `useChat` takes them', UiMessagePageDto)
  async messages(
    @Who() caller: Caller,
    @Param('name') agent: string,
    @Param('chat') name: string,
    @Res({ passthrough: true }) reply: FastifyReply,
  ) {
    const past = await (await Chat.open(this.exchanges.open(caller, reply), agent, name)).history();
    const data = past.map(({ id, role, text }) => ({ id, role, parts: [{ type: 'text', text }] }));
    return { data, next_cursor: null };
  }
}

/** With `begun`, the page adds the chunks to that message. */
function streamAnswer(exchange: Exchange, runId: string, begun?: UiMessage): Promise<void> {
  const updates = followAnswer(exchange, runId, begun ? heldIn(begun) : nothingHeld());
  const withApproval = new Set(
    begun?.parts.filter(({ approval }) => approval).map(({ toolCallId }) => toolCallId),
  );
  exchange.reply.headers({ 'x-vercel-ai-ui-message-stream': 'v1', 'x-perdure-run-id': runId });
  return streamJson(exchange, chunksOf(runId, updates, withApproval), { last: '[DONE]' });
}
