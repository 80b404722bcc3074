import { Body, Controller, Get, Param, Post, Query, Res } from '@nestjs/common';
import { ApiAcceptedResponse, ApiBody, ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { Approval, ApprovalQuery, Decision } from '../../domain/approval.js';
import { pageSchema } from '../../domain/page.js';
import { viewApprovalFor } from '../../runs/signal-tokens.js';
import { decide } from '../../runs/decide.js';
import { findApproval, listApprovals } from '../../runs/read/approvals.js';
import type { Caller } from '../../tenants/caller.js';
import { Needs, Who } from '../auth.js';
import { Backend } from '../backend.js';
import { parseOrRefuse } from '../validation.js';
import { dto } from '../dto.js';

class ApprovalQueryDto extends dto(ApprovalQuery) {}
class ApprovalDto extends dto(Approval) {}
class ApprovalPageDto extends dto(pageSchema(Approval)) {}

@Controller('v1/approvals')
export class ApprovalsController {
  constructor(private readonly backend: Backend) {}

  @Get()
  @Needs('read')
  @ApiOperation({ summary: 'List approvals, oldest first' })
  @ApiOkResponse({ type: ApprovalPageDto })
  list(@Who() caller: Caller, @Query() query: ApprovalQueryDto) {
    const { store } = this.backend.services;
    return listApprovals(store.db, caller.tenant, query, (row) => viewApprovalFor(store, caller, row));
  }

  @Get(':id')
  @Needs('read')
  @ApiOperation({ summary: 'Get an approval' })
  @ApiOkResponse({ type: ApprovalDto })
  async get(@Who() caller: Caller, @Param('id') id: string) {
    const { store } = this.backend.services;
    return viewApprovalFor(store, caller, await findApproval(store.db, caller.tenant, id));
  }

  @Post(':id')
  @Needs('approve')
  @ApiOperation({ summary: 'Decide' })
  // A class cannot extend a union, so this body has no DTO.
  @ApiBody({ schema: z.toJSONSchema(Decision, { target: 'openapi-3.0' }) as object })
  @ApiOkResponse({ type: ApprovalDto, description: 'The decision is recorded' })
  @ApiAcceptedResponse({
    type: ApprovalDto,
    description: 'The decision is stored, and no worker has taken it yet',
  })
  async decide(
    @Who() caller: Caller,
    @Param('id') approvalId: string,
    @Body() body: unknown,
    @Res() reply: FastifyReply,
  ) {
    const approval = await decide(this.backend.services, caller, {
      approvalId,
      decision: parseOrRefuse(Decision, body ?? {}),
    });
    await reply.status(approval.status === 'pending' ? 202 : 200).send(approval);
  }
}
