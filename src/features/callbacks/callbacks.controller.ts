import { Body, Controller, Param, Post } from '@nestjs/common';
import { z } from 'zod';
import { Callback } from '../../domain/signal.js';
import { Public } from '../../http/shared/auth.js';
import { Operation, dto } from '../../http/shared/dto.js';
import { Callbacks } from './callbacks.js';

class CallbackDto extends dto(Callback) {}
class CallbackTakenDto extends dto(z.object({ accepted: z.literal(true) })) {}

@Controller('v1')
export class CallbacksController {
  constructor(private readonly callbacks: Callbacks) {}

  @Post('callbacks/:token')
  @Public()
  @Operation(
    {
      summary: 'End a deferred call, at the URL that its tool was given',
      description:
        'Send `{ result }` or `{ error }`. The tool gets this URL in the header `Perdure-Callback`.',
    },
    CallbackTakenDto,
  )
  async receive(@Param('token') token: string, @Body() body: CallbackDto) {
    await this.callbacks.receive(token, body);
    return { accepted: true };
  }
}
