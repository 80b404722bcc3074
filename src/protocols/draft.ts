import { isDirected } from '../domain/definition.js';
import { definitionOf } from '../runs/definitions.js';
import { findRun } from '../runs/read/runs.js';
import type { Exchange } from './exchange.js';
import type { Happening } from './standing.js';

/** The text of the reply that the run's model is writing, or last wrote. */
export class Draft {
  text = '';
  #step: number | undefined;

  /** `hasSchema`: the output is a value, and the text that it is read from may yet be sent back for repair. */
  private constructor(
    readonly hasSchema: boolean,
    readonly isProse: boolean,
  ) {}

  static async of({ services: { store }, caller }: Exchange, runId: string): Promise<Draft> {
    const definition = await definitionOf(store.db, await findRun(store.db, caller.tenant, runId));
    const hasSchema = definition.output_schema !== undefined;
    return new Draft(hasSchema, !hasSchema && !isDirected(definition));
  }

  take(event: Happening): void {
    if (!this.isProse) return;
    // Summaries and the risk judge are model calls too, and no part of the answer.
    if (event.type === 'model.started' && event.data.purpose === 'turn')
      [this.#step, this.text] = [event.data.step, ''];
    if (event.type === 'model.delta' && event.data.step === this.#step) this.text += event.data.text;
  }

  textOf(output: unknown): string {
    return typeof output === 'string' && !this.hasSchema ? output : JSON.stringify(output);
  }
}
