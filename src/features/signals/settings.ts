import { z } from 'zod';
import { JsonObject, isJsonObject } from '../../domain/json.js';
import { Duration, durationMs } from '../../domain/scalars.js';
import { SignalName } from '../../domain/signal.js';
import { placeholdersIn, referenceOf } from '../../domain/template.js';
import { knownNames } from '../../domain/text.js';
import { NO_PARAMETERS } from '../../domain/tool-schema.js';
import { WaitTimeout } from '../../domain/wait.js';
import type { ToolType } from '../shared/feature.js';
import { defineSettings, optionalSection } from '../shared/settings.js';

export interface WaitSource {
  signal: string;
  /** A template over the call's arguments and its run's context. */
  key: string | undefined;
  wait_ms: number;
}

declare module '../../domain/definition.js' {
  interface ToolSources {
    wait: WaitSource;
  }
}

export const signalSettings = defineSettings(
  {
    signals: optionalSection(
      z.strictObject({
        keep_for: Duration.default('30d').describe(
          'How long a signal is kept, whether or not a run has received it',
        ),
      }),
    ).describe('How long the signals that runs wait for are kept'),
  },
  ({ signals }) => signals,
);

const WaitToolSettings = z.strictObject({
  type: z.literal('wait').describe('A tool that waits for a signal, and returns the signal’s data'),
  description: z.string().min(1).describe('What the tool waits for, for the model to read'),
  parameters: JsonObject.default(NO_PARAMETERS).describe(
    'A JSON Schema of the arguments. Default: no arguments',
  ),
  signal: SignalName.describe('The name of the signal'),
  key: z
    .union([z.string().min(1), z.number().transform(String)])
    .optional()
    .describe(
      'Which signal of that name, as text with `${arguments.NAME}` or `${context.KEY}`. A tool with no key gets only signals with no key',
    ),
  timeout: WaitTimeout.default('7d').describe(
    'How long to wait, at most a year. The model is then told that nothing came',
  ),
  requires_approval: z
    .boolean()
    .optional()
    .describe('Whether every call needs approval, under every policy. Default: `false`'),
});

export const waitTools: ToolType<z.infer<typeof WaitToolSettings>> = {
  schema: WaitToolSettings,
  blames: 'parameters',
  add(name, { signal, key, timeout, ...entry }, { config, fault }) {
    config.tools.add(
      name,
      { ...entry, effect: 'read' },
      { type: 'wait', signal, key, wait_ms: durationMs(timeout) },
    );
    const { properties } = entry.parameters;
    const known = isJsonObject(properties) ? Object.keys(properties) : [];
    const field = `tools.${name}.key`;
    // A key that is never filled in would leave every call waiting until its timeout.
    fault(field, key?.includes('{{') && 'write a placeholder as ${arguments.NAME} or ${context.KEY}');
    for (const path of referencesIn(key)) {
      const [scope, first] = path.split('.');
      if (first === undefined || (scope !== 'arguments' && scope !== 'context'))
        fault(field, `cannot fill in \${${path}}; write \${arguments.NAME} or \${context.KEY}`);
      else if (scope === 'arguments' && !known.includes(first))
        fault(field, `the tool has no argument "${first}" ${knownNames(known)}`);
    }
  },
};

/** What stands in each `${…}` of a key. */
export function referencesIn(key: string | undefined): string[] {
  return placeholdersIn(key).map(referenceOf);
}
