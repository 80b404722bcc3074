// What a run's setup is, and who may choose it.
import { z } from 'zod';
import type { AgentDefinition, ToolSpec } from '../../domain/definition.js';
import { Environment, Network } from '../../domain/environment.js';
import { Refusal } from '../../domain/refusal.js';
import { durationMs } from '../../domain/scalars.js';
import { type FullSetup, LongSetup, SETUP_STEP, inFull, placesNamedBy } from '../../domain/setup.js';
import { toJsonSchema } from '../../domain/tool-schema.js';
import { type Freezing, isOperator, mayLoosenTerms } from '../../kernel/index.js';
import type { Defining } from '../shared/feature.js';
import { defineSettings, optionalSection } from '../shared/settings.js';

declare module '../../domain/definition.js' {
  interface ToolSources {
    setup: object;
  }
}

const PUBLIC_REGISTRIES = [
  'registry.npmjs.org',
  'registry.yarnpkg.com',
  'pypi.org',
  'files.pythonhosted.org',
  'proxy.golang.org',
  'sum.golang.org',
  'index.crates.io',
  'static.crates.io',
];

export const setupSettings = defineSettings(
  {
    setup: optionalSection(
      z.strictObject({
        registries: Network.shape.fetch_only
          .unwrap()
          .default(PUBLIC_REGISTRIES)
          .describe(
            'The hosts that every setup command may download from. Default: the public registries of npm, PyPI, Go and Cargo',
          ),
        private: Network.shape.private.describe(
          'Private address ranges, such as `10.0.0.0/8`, that those hosts may resolve to',
        ),
        env: Environment.shape.env.describe(
          'Environment variables for every setup command, such as the address of a mirror',
        ),
      }),
    ).describe('The package registries that agents’ setup commands use'),
  },
  ({ setup }) => setup,
);

export const SETUP_TOOL: ToolSpec = {
  name: SETUP_STEP,
  description: '',
  parameters: toJsonSchema(LongSetup),
  effect: 'workspace',
  workspace: 'runs_code',
  requires_approval: false,
  // The sandbox has its own limit on time, of at most a day.
  timeout_ms: durationMs('25h'),
  source: { type: 'setup' },
};

export function setupOf({ opening }: AgentDefinition): FullSetup | undefined {
  const call = opening?.find(({ name }) => name === SETUP_TOOL.name);
  return call?.arguments as FullSetup | undefined;
}

/** The call's arguments hold all that the command may reach, so that its step and any approval show that. */
export function withSetup(
  definition: AgentDefinition,
  { config, settings, overrides }: Defining,
): AgentDefinition {
  const stated = overrides.setup ?? settings.setup;
  if (!stated) return definition;
  if (settings.strategy === 'single')
    throw Refusal.ofField('setup', 'the strategy "single" has no tools that could use it');
  const own = inFull(stated);
  const shared = setupSettings.of(config);
  const setup: FullSetup = {
    ...own,
    hosts: [...new Set([...shared.registries, ...own.hosts])],
    private: [...new Set([...shared.private, ...own.private])],
    env: { ...shared.env, ...own.env },
  };
  const opening = [...(definition.opening ?? []), { name: SETUP_TOOL.name, arguments: setup }];
  return { ...definition, opening };
}

/** A task's own setup runs code with more network than its agent has. Throws a `Refusal`. */
export function requireMaySend({ by, overrides: { setup }, definition }: Freezing): void {
  if (!setup || !by) return;
  if (!mayLoosenTerms(by))
    throw Refusal.ofField(
      'setup',
      'it opens the package registries, so only an admin key may send one, or replay a run that was sent one',
      'forbidden',
    );
  // Otherwise a tenant could reach the service's own network.
  if (placesNamedBy(setup).length > 0 && !isOperator(by))
    throw Refusal.ofField(
      'setup',
      'only the operator may name `hosts` or `private`. They can list a mirror under setup.registries',
      'forbidden',
    );
  if (!definition.tools.some(({ workspace }) => workspace === 'runs_code'))
    throw Refusal.ofField('setup', `"${definition.name}" has no tool that runs code`);
}
