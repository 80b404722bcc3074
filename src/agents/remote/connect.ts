import type { Config } from '../../config/config.js';
import type { RemoteAgentSettings } from '../../config/schema.js';
import { Refusal } from '../../domain/refusal.js';
import { lookupFor } from '../../remote/server.js';
import { fillHeaders } from '../../tools/http-tool.js';
import type { CallContext } from '../../tools/tool.js';
import type { RemoteAgent } from './client.js';

/** Today's, and not those of when the run was submitted, so that a new address or credential reaches live runs. */
export function settingsOf({ file }: Config, name: string): RemoteAgentSettings {
  const settings = file.remote_agents.get(name);
  if (!settings)
    throw new Refusal('unknown_agent', `The remote agent "${name}" has been removed from the config.`);
  return settings;
}

export async function connect(
  config: Config,
  name: string,
  values: Pick<CallContext, 'secret' | 'context'>,
): Promise<RemoteAgent> {
  const settings = settingsOf(config, name);
  const { RemoteAgent } = await import('./client.js');
  return RemoteAgent.connect(settings, fillHeaders(settings.headers, lookupFor(values, config.secrets.env)));
}
