import type { AgentDefinition } from '../domain/definition.js';
import type { BriefingRequest } from '../runs/briefing.js';
import type { Freezing } from '../runs/freeze.js';
import type { Foundation } from '../runs/services.js';
import type { RunRow } from '../store/tables.js';

export class Memory {
  constructor(private readonly services: Foundation) {}

  /** Gives a new run its memory. Throws a `Refusal`. */
  freeze({ definition }: Freezing): AgentDefinition {
    return definition;
  }

  /** Lines of status with what bears on an input. */
  async brief(_request: BriefingRequest): Promise<string[]> {
    return [];
  }

  /** Only a hint: a crash may come between a run's end and this. */
  runEnded(_run: RunRow): void {}

  /** Starts the indexing that goes on in the background of a worker. */
  start(): void {}

  async close(): Promise<void> {}
}
