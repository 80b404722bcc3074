import { Body, Controller, Delete, Get, HttpCode, Post } from '@nestjs/common';
import { ApiCreatedResponse, ApiNoContentResponse, ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import { Identity, Token } from '../../domain/tenancy.js';
import type { Caller } from '../../tenants/caller.js';
import {
  type Credential,
  endSession,
  issueToken,
  redeemLink,
  requireKeyItself,
} from '../../tenants/sessions.js';
import { Needs, Presented, Public, Who } from '../auth.js';
import { Backend } from '../backend.js';
import { dto } from '../dto.js';

class IdentityDto extends dto(Identity) {}
class TokenDto extends dto(Token) {}
class LinkDto extends dto(Token.pick({ token: true })) {}

@Controller('v1/session')
export class SessionController {
  constructor(private readonly backend: Backend) {}

  @Get()
  @Needs('read')
  @ApiOperation({ summary: 'Say whose key or session this is' })
  @ApiOkResponse({ type: IdentityDto })
  identity(@Who() { tenant, key, roles }: Caller): IdentityDto {
    return { tenant, key, roles };
  }

  @Post()
  @Needs('read')
  @ApiOperation({ summary: 'Get a token that stands for this key for 30 days' })
  @ApiCreatedResponse({ type: TokenDto })
  start(@Presented() credential: Credential) {
    return issueToken(this.backend.services.store.db, 'session', requireKeyItself(credential));
  }

  @Post('links')
  @Needs('read')
  @ApiOperation({ summary: 'Get a token that starts one session within the hour' })
  @ApiCreatedResponse({ type: TokenDto })
  link(@Presented() credential: Credential) {
    return issueToken(this.backend.services.store.db, 'link', requireKeyItself(credential));
  }

  @Post('from-link')
  @Public()
  @ApiOperation({ summary: 'Spend a link’s token on a session' })
  @ApiCreatedResponse({ type: TokenDto })
  redeem(@Body() { token }: LinkDto) {
    return redeemLink(this.backend.services.store.db, token);
  }

  @Delete()
  @Needs('read')
  @HttpCode(204)
  @ApiOperation({ summary: 'End this session' })
  @ApiNoContentResponse()
  end(@Presented() credential: Credential) {
    return endSession(this.backend.services.store.db, credential);
  }
}
