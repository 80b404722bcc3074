import { Body, Controller, Header, Post } from '@nestjs/common';
import { z } from 'zod';
import { Public } from '../../http/shared/auth.js';
import { Operation, dto } from '../../http/shared/dto.js';
import { ChoiceName } from '../shared/approval-sheet.js';
import { ApprovalLinks } from './links.js';
import { LinkView } from './view.js';

const Opening = z.strictObject({ token: z.string().describe('What follows `#` in the link') });

class LinkOpeningDto extends dto(Opening) {}
class LinkDecisionDto extends dto(
  Opening.extend({
    decision: ChoiceName,
    text: z.string().max(10_000).optional().describe('The answer to a question, and otherwise the reason'),
  }),
) {}
class LinkViewDto extends dto(LinkView) {}

// The token goes in the body, so that no proxy logs it.
@Controller('v1/approval-links')
export class ApprovalLinksController {
  constructor(private readonly links: ApprovalLinks) {}

  @Post('open')
  @Public()
  @Header('cache-control', 'no-store')
  @Operation('Read what a link asks, or how its approval ended. It decides nothing', LinkViewDto)
  open(@Body() { token }: LinkOpeningDto) {
    return this.links.open(token);
  }

  @Post('decide')
  @Public()
  @Header('cache-control', 'no-store')
  @Operation('Decide a link’s approval, as the key that the link stands for', LinkViewDto)
  decide(@Body() { token, decision, text }: LinkDecisionDto) {
    return this.links.decide(token, decision, text);
  }
}
