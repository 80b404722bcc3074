import { Controller, Post, Req } from '@nestjs/common';
import { ApiBody, ApiConsumes, ApiHeader } from '@nestjs/swagger';
import type { FastifyRequest } from 'fastify';
import { Signed } from '../../http/shared/auth.js';
import { Operation } from '../../http/shared/dto.js';
import { SlackClicks } from './clicks.js';

@Controller('v1/slack')
export class SlackController {
  constructor(private readonly clicks: SlackClicks) {}

  @Post('interactions')
  @Signed()
  @Operation('Take a press of a button in Slack. This is the Slack app’s request URL', undefined, 200)
  @ApiConsumes('application/x-www-form-urlencoded')
  @ApiHeader({ name: 'X-Slack-Signature', required: true })
  @ApiHeader({ name: 'X-Slack-Request-Timestamp', required: true })
  @ApiBody({
    schema: {
      type: 'object',
      required: ['payload'],
      properties: { payload: { type: 'string', description: 'Slack’s `block_actions` payload, as JSON' } },
    },
  })
  receive(@Req() { headers, body }: FastifyRequest) {
    return this.clicks.receive({ headers, body: Buffer.isBuffer(body) ? body : Buffer.alloc(0) });
  }
}
