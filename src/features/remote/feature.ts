import { existsSync } from 'node:fs';
import { placeholdersIn } from '../../domain/template.js';
import { NO_PARAMETERS } from '../../domain/tool-schema.js';
import { badPlaceholder } from '../shared/faults.js';
import type { Feature } from '../shared/feature.js';
import type { Loading } from '../shared/settings.js';
import { tools } from '../tools/feature.js';
import { CALL_ENDPOINT, SEARCH_TOOLS, unwrapEndpoint } from './catalogue.js';
import { Remote } from './remote.js';
import { RemoteTools } from './remote-tools.js';
import {
  type ApiSettings,
  type McpServerSettings,
  declaredEffect,
  endpointOfServer,
  findServer,
  isUrl,
  serverSettings,
} from './settings.js';

/** Tools from MCP servers, OpenAPI documents and `.proto` files. */
export const remote: Feature = {
  uses: [tools],
  settings: serverSettings,
  load(loading) {
    const { config } = loading;
    config.tools.addSource('pending', {
      traits: () => ({ isPlaceholder: true }),
      contextKeys: ({ source }) => source.context,
    });
    config.tools.addSource('catalogue', { unwrap: unwrapEndpoint, isContained: () => true });
    config.tools.addSource('remote', {
      isListed: () => true,
      endpointOf: ({ source }, _args, context) => endpointOfServer(config, source.server, context),
      today({ source, effect, requires_approval }) {
        const settings = findServer(config, source.server);
        return settings && { effect: declaredEffect(settings, source.tool) ?? effect, requires_approval };
      },
    });
    for (const section of ['mcp_servers', 'apis'] as const)
      for (const [server, settings] of serverSettings.of(config)[section])
        addServer(loading, `${section}.${server}`, server, settings);
  },
  providers: [Remote],
  plugin: RemoteTools,
};

/** Checks a server, and gives it one spec that stands for all of its tools until a worker has asked for them. */
function addServer(
  { config, isWorker, fault, offerByDefault }: Loading,
  field: string,
  server: string,
  settings: ApiSettings | McpServerSettings,
): void {
  const placeholders = placeholdersIn(settings);
  const context = [...new Set(placeholders.flatMap((found) => (found.kind === 'context' ? found.path : [])))];
  for (const found of placeholders) fault(field, badPlaceholder(config, found, { takesVariables: true }));
  if ('command' in settings && settings.command && context.length > 0)
    fault(field, 'a command is shared by runs, so it cannot use their context');
  if ('spec' in settings && isWorker && !isUrl(settings.spec) && !existsSync(settings.spec))
    fault(`${field}.spec`, `there is no file ${settings.spec}`);
  const rival = [...config.tools.specs.keys()].find(
    (name) => name.startsWith(`${server}__`) || name === SEARCH_TOOLS || name === CALL_ENDPOINT,
  );
  fault(field, rival && `the name "${rival}" is taken twice; rename one of them`);

  const name = `${server}__*`;
  config.tools.specs.set(name, {
    name,
    description: '',
    parameters: NO_PARAMETERS,
    effect: 'external',
    requires_approval: false,
    timeout_ms: 0,
    source: { type: 'pending', server, context },
  });
  offerByDefault(name);
}
