import { Body, Controller, Delete, Get, Post } from '@nestjs/common';
import { Identity, Token } from '../../domain/tenancy.js';
import {
  type Caller,
  type Credential,
  endSession,
  issueToken,
  redeemLink,
  requireKeyItself,
} from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { Needs, Presented, Public, Who } from '../shared/auth.js';
import { Operation, dto } from '../shared/dto.js';

class IdentityDto extends dto(Identity) {}
class TokenDto extends dto(Token) {}
class LinkDto extends dto(Token.pick({ token: true })) {}

@Controller('v1/session')
export class SessionController {
  constructor(private readonly store: Store) {}

  @Get()
  @Needs('read')
  @Operation('Say whose key or session this is', IdentityDto)
  identity(@Who() { tenant, key, roles }: Caller): IdentityDto {
    return { tenant, key, roles };
  }

  @Post()
  @Needs('read')
  @Operation('Get a token that stands for this key for 30 days', TokenDto, 201)
  start(@Presented() credential: Credential) {
    return issueToken(this.store.db, 'session', requireKeyItself(credential));
  }

  @Post('links')
  @Needs('read')
  @Operation(
    {
      summary: 'Get a token that starts one session within the hour',
      description: 'It works once: `POST /v1/session/from-link` spends it.',
    },
    TokenDto,
    201,
  )
  link(@Presented() credential: Credential) {
    return issueToken(this.store.db, 'link', requireKeyItself(credential));
  }

  @Post('from-link')
  @Public()
  @Operation('Spend a link’s token on a session', TokenDto, 201)
  redeem(@Body() { token }: LinkDto) {
    return redeemLink(this.store.db, token);
  }

  @Delete()
  @Needs('read')
  @Operation('End this session')
  end(@Presented() credential: Credential) {
    return endSession(this.store.db, credential);
  }
}
