import { Body, Controller, Delete, Get, Param, Post, Put, Query } from '@nestjs/common';
import { z } from 'zod';
import { Note, NoteQuery, NoteText, RecallRequest, Recalled, Scope } from '../../domain/memory.js';
import { pageSchema } from '../../domain/page.js';
import { newId } from '../../domain/scalars.js';
import { Needs, Who } from '../../http/shared/auth.js';
import { Operation, dto } from '../../http/shared/dto.js';
import { type Caller, Freezer, LiveConfig, meterOfTenant } from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { Memory } from './memory.js';
import { ownerOf } from './scope.js';
import { MEMORY_AGENT } from './vectors.js';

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
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly memory: Memory,
    private readonly freezer: Freezer,
  ) {}

  @Get('notes')
  @Needs('read')
  @Operation('List notes, the most recently written first', NotePageDto)
  list(@Who() { tenant }: Caller, @Query() query: NoteQueryDto) {
    return this.#notes.list(tenant, query);
  }

  @Post('notes')
  @Needs('submit')
  @Operation('Add a note, unless its scope already has this text', NoteDto, 201)
  add(@Who() caller: Caller, @Body() { scope, text }: NewNoteDto) {
    return this.#notes.add(this.#paying(caller), { id: newId('mem'), scope, text });
  }

  @Get('notes/:id')
  @Needs('read')
  @Operation('Read a note', NoteDto)
  get(@Who() { tenant }: Caller, @Param('id') id: string) {
    return this.#notes.get(tenant, id);
  }

  @Put('notes/:id')
  @Needs('submit')
  @Operation('Replace a note’s text', NoteDto)
  edit(@Who() caller: Caller, @Param('id') id: string, @Body() { text }: NoteTextDto) {
    return this.#notes.edit(this.#paying(caller), id, text);
  }

  @Delete('notes/:id')
  @Needs('submit')
  @Operation('Delete a note')
  remove(@Who() caller: Caller, @Param('id') id: string) {
    return this.#notes.remove(caller, id);
  }

  @Delete()
  @Operation('Erase a scope: its notes, and what is indexed of its threads')
  erase(@Who() caller: Caller, @Query() { scope }: ScopeQueryDto) {
    return this.#notes.erase(caller, scope);
  }

  // It may cost money, and it shows no more than a run could be asked to recall.
  @Post('search')
  @Needs('submit')
  @Operation('What an agent would recall for a query', RecalledPageDto)
  async search(@Who() caller: Caller, @Body() { agent, context, subject, ...question }: RecallRequestDto) {
    const { tenant, meter } = this.#paying(caller);
    const { definition } = await this.freezer.freeze({ tenant, agent, context, overrides: {} });
    const data = await this.memory.recall(ownerOf({ tenant, subject }, definition, context), {
      ...question,
      meter,
    });
    return { data, next_cursor: null };
  }

  get #notes() {
    return this.memory.notes;
  }

  #paying(caller: Caller) {
    return { ...caller, meter: meterOfTenant(this.store, this.live, caller.tenant, MEMORY_AGENT) };
  }
}
