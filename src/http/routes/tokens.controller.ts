import { Body, Controller, Post } from '@nestjs/common';
import { Token } from '../../domain/tenancy.js';
import { NewToken } from '../../domain/token.js';
import { type Caller, type Credential, Freezer, createToken, requireKeyItself } from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { Needs, Presented, Who } from '../shared/auth.js';
import { Operation, dto } from '../shared/dto.js';

class NewTokenDto extends dto(NewToken) {}
class BrowserTokenDto extends dto(Token) {}

@Controller('v1/tokens')
export class TokensController {
  constructor(
    private readonly store: Store,
    private readonly freezer: Freezer,
  ) {}

  @Post()
  @Needs('submit')
  @Operation('Make a token with which one user’s browser can talk to one agent', BrowserTokenDto, 201)
  async create(@Who() caller: Caller, @Presented() credential: Credential, @Body() body: NewTokenDto) {
    const keyHash = requireKeyItself(credential);
    // An unknown agent or a gap in the context is reported here, to the one who can fix it.
    await this.freezer.freeze({
      tenant: caller.tenant,
      agent: body.agent,
      context: body.context,
      overrides: {},
    });
    return createToken(this.store, { caller, keyHash }, body);
  }
}
