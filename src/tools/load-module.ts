import { createJiti } from 'jiti';
import { z } from 'zod';
import { Effect } from '../domain/definition.js';
import { isJsonObject } from '../domain/json.js';
import { check, describeFields } from '../domain/refusal.js';
import { Duration, durationMs } from '../domain/scalars.js';
import { knownNames } from '../domain/text.js';
import * as perdure from '../index.js';
import type { Parameters } from './arguments.js';
import type { Tool } from './tool.js';

export const ToolTraits = z.strictObject({
  description: z.string().min(1),
  effect: Effect.exclude(['workspace']).optional(),
  requires_approval: z.boolean().optional(),
  timeout: Duration.refine((text) => durationMs(text) <= 24 * 3_600_000, 'at most 24h').optional(),
});

const ExportedTool = ToolTraits.extend({
  // The config names the tool, but it is natural to write a name here too.
  name: z.string().optional(),
  parameters: z.custom<Parameters>(isJsonObject, 'expected a Zod object or a JSON Schema').optional(),
  run: z.custom<Tool<unknown>['run']>((run) => typeof run === 'function', 'expected a function'),
});

/** From a user's TypeScript or JavaScript module, which can import `perdure` wherever it lies. */
export async function importExport(file: string, exportName: string): Promise<unknown> {
  const jiti = createJiti(import.meta.url, {
    virtualModules: { perdure },
    fsCache: false,
    moduleCache: false,
    interopDefault: false,
  });
  const exports = await jiti.import<Record<string, unknown>>(file);
  // A CommonJS module's default export is the module itself.
  const exported =
    exportName === 'default' && !('default' in exports) && !exports.__esModule
      ? exports
      : exports[exportName];
  if (exported === undefined)
    throw new Error(`it has no export "${exportName}" ${knownNames(Object.keys(exports))}`);
  return exported;
}

export async function loadToolModule(file: string, exportName: string): Promise<Tool<unknown>> {
  const checked = check(ExportedTool, await importExport(file, exportName));
  if (!checked.ok) throw new Error(`its tool is not valid: ${describeFields(checked.errors).join('; ')}`);
  return checked.value;
}
