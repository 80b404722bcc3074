import { remote } from '../remote/feature.js';
import type { Feature } from '../shared/feature.js';
import { Memory } from './memory.js';
import { MemoryController } from './memory.controller.js';
import { checkMemory, memorySettings } from './settings.js';
import { Documents } from './sources/documents.js';
import { Notes } from './sources/notes.js';
import { Threads } from './sources/threads.js';
import { forget, recall, remember } from './tools.js';
import { Vectors } from './vectors.js';

/** What agents keep between conversations: notes, documents and earlier threads. */
export const memory: Feature = {
  uses: [remote],
  settings: memorySettings,
  tools: [remember, recall, forget],
  load: checkMemory,
  providers: [Notes, Threads, Documents, Vectors],
  controllers: [MemoryController],
  plugin: Memory,
};
