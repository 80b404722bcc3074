import { Body, Controller, Delete, Get, HttpCode, Param, Post, Put, Query } from '@nestjs/common';
import { ApiCreatedResponse, ApiNoContentResponse, ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import { z } from 'zod';
import { Note, NoteQuery, NoteText, RecallRequest, Recalled, Scope } from '../../domain/memory.js';
import { pageSchema } from '../../domain/page.js';
import { newId } from '../../domain/scalars.js';
import { ownerOf } from '../../memory/scope.js';
import { MEMORY_AGENT } from '../../memory/vectors.js';
import { freezeRun } from '../../runs/freeze.js';
import { meterOfTenant } from '../../runs/meter.js';
import type { Caller } from '../../tenants/caller.js';
import { Needs, Who } from '../auth.js';
import { Backend } from '../backend.js';
import { dto } from '../dto.js';

class NoteDto extends dto(Note) {}
class NotePageDto extends dto(pageSchema(Note)) {}
class NoteQueryDto extends dto(NoteQuery) {}
class NewNoteDto extends dto(z.strictObject({ scope: Scope, text: NoteText })) {}
class NoteTextDto extends dto(z.strictObject({ text: NoteText })) {}
class ScopeQueryDto extends dto(z.strictObject({ scope: Scope })) {}
class RecallRequestDto extends dto(RecallRequest) {}
class RecalledPageDto extends dto(pageSchema(Recalled)) {}

@Controller('v1/memory')
export class MemoryController {
  constructor(private readonly backend: Backend) {}

  @Get('notes')
  @Needs('read')
  @ApiOperation({ summary: 'List notes, the most recently written first' })
  @ApiOkResponse({ type: NotePageDto })
  list(@Who() { tenant }: Caller, @Query() query: NoteQueryDto) {
    return this.#notes.list(tenant, query);
  }

  @Post('notes')
  @Needs('submit')
  @ApiOperation({ summary: 'Add a note, unless its scope already has this text' })
  @ApiCreatedResponse({ type: NoteDto })
  add(@Who() caller: Caller, @Body() { scope, text }: NewNoteDto) {
    return this.#notes.add(this.#paying(caller), { id: newId('mem'), scope, text });
  }

  @Get('notes/:id')
  @Needs('read')
  @ApiOperation({ summary: 'Read a note' })
  @ApiOkResponse({ type: NoteDto })
  get(@Who() { tenant }: Caller, @Param('id') id: string) {
    return this.#notes.get(tenant, id);
  }

  @Put('notes/:id')
  @Needs('submit')
  @ApiOperation({ summary: 'Replace a note’s text' })
  @ApiOkResponse({ type: NoteDto })
  edit(@Who() caller: Caller, @Param('id') id: string, @Body() { text }: NoteTextDto) {
    return this.#notes.edit(this.#paying(caller), id, text);
  }

  @Delete('notes/:id')
  @Needs('submit')
  @HttpCode(204)
  @ApiOperation({ summary: 'Delete a note' })
  @ApiNoContentResponse()
  remove(@Who() caller: Caller, @Param('id') id: string) {
    return this.#notes.remove(caller, id);
  }

  @Delete()
  @HttpCode(204)
  @ApiOperation({ summary: 'Erase a scope: its notes, and what is indexed of its threads' })
  @ApiNoContentResponse()
  erase(@Who() caller: Caller, @Query() { scope }: ScopeQueryDto) {
    return this.#notes.erase(caller, scope);
  }

  // It may cost money, and it shows no more than a run could be asked to recall.
  @Post('search')
  @Needs('submit')
  @HttpCode(200)
  @ApiOperation({ summary: 'What an agent would recall for a query' })
  @ApiOkResponse({ type: RecalledPageDto })
  async search(@Who() caller: Caller, @Body() { agent, context, ...question }: RecallRequestDto) {
    const { services } = this.backend;
    const { tenant, meter } = this.#paying(caller);
    const { definition } = await freezeRun(services, { tenant, agent, context, overrides: {} });
    const data = await services.memory.recall(ownerOf(tenant, definition, context), { ...question, meter });
    return { data, next_cursor: null };
  }

  get #notes() {
    return this.backend.services.memory.notes;
  }

  #paying(caller: Caller) {
    return { ...caller, meter: meterOfTenant(this.backend.services, caller.tenant, MEMORY_AGENT) };
  }
}
