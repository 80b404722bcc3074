import type { AgentDefinition } from '../domain/definition.js';
import type { BriefingRequest } from '../runs/briefing.js';
import type { Freezing } from '../runs/freeze.js';
import type { Foundation } from '../runs/services.js';

export class Skills {
  constructor(private readonly services: Foundation) {}

  /** Gives a new run its skills. Throws a `Refusal`. */
  async freeze({ definition }: Freezing): Promise<AgentDefinition> {
    return definition;
  }

  /** Lines of status that name the skills that bear on an input. */
  async suggest(_request: BriefingRequest): Promise<string[]> {
    return [];
  }
}
