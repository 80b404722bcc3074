import { Body, Controller, Get, Param, Post, Query, Res } from '@nestjs/common';
import { ApiAcceptedResponse, ApiBody, ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { Approval, ApprovalCounts, ApprovalQuery, Decision } from '../../domain/approval.js';
import { mapPage, pageSchema } from '../../domain/page.js';
import {
  type Caller,
  Decisions,
  countApprovals,
  findApproval,
  listApprovals,
  showApproval,
  viewApprovalFor,
  viewApprovalsFor,
} from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { Needs, Who } from '../shared/auth.js';
import { Operation, dto, parseOrRefuse } from '../shared/dto.js';

class ApprovalQueryDto extends dto(ApprovalQuery) {}
class ApprovalDto extends dto(Approval) {}
class ApprovalCountsDto extends dto(ApprovalCounts) {}
class ApprovalPageDto extends dto(pageSchema(Approval)) {}

@Controller('v1/approvals')
export class ApprovalsController {
  constructor(
    private readonly store: Store,
    private readonly decisions: Decisions,
  ) {}

  @Get()
  @Needs('read', { token: 'filtered' })
  @Operation('List approvals, oldest first', ApprovalPageDto)
  async list(@Who() caller: Caller, @Query() query: ApprovalQueryDto) {
    const { store } = this;
    const page = await listApprovals(
      store.db,
      caller.tenant,
      query,
      (rows) => viewApprovalsFor(store, caller, rows),
      caller.token,
    );
    return mapPage(page, (approval) => showApproval(caller, approval));
  }

  @Get('counts')
  @Needs('read')
  @Operation('Count the pending approvals, in all and by tool', ApprovalCountsDto)
  counts(@Who() caller: Caller) {
    return countApprovals(this.store.db, caller.tenant);
  }

  @Get(':id')
  @Needs('read', { token: 'approval' })
  @Operation('Get an approval', ApprovalDto)
  async get(@Who() caller: Caller, @Param('id') id: string) {
    const { store } = this;
    const row = await findApproval(store.db, caller.tenant, id);
    return showApproval(caller, await viewApprovalFor(store, caller, row));
  }

  @Post(':id')
  @Needs('approve', { token: 'approval' })
  @ApiOperation({ summary: 'Decide an approval' })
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
    const approval = await this.decisions.decide(caller, {
      approvalId,
      decision: parseOrRefuse(Decision, body ?? {}),
    });
    const shown = showApproval(caller, { ...approval, may_decide: false });
    await reply.status(approval.status === 'pending' ? 202 : 200).send(shown);
  }
}
