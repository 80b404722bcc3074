import { Agent as HttpAgent, type ClientRequestArgs } from 'node:http';
import { Agent as HttpsAgent, type AgentOptions } from 'node:https';
import { isIPv6 } from 'node:net';
import type { Duplex } from 'node:stream';
import { ProxySettings } from './proxy-settings.js';
import { openTunnel } from './tunnel.js';

/** For a library that is built on `node:http`. With no proxy set there are none, and it keeps its own. */
export function proxyAgents(
  options: AgentOptions,
): { httpAgent: HttpAgent; httpsAgent: HttpsAgent } | undefined {
  const settings = new ProxySettings();
  if (!settings.isSet) return undefined;
  return {
    httpAgent: tunnelling(new HttpAgent(options), 'http:', settings),
    httpsAgent: tunnelling(new HttpsAgent(options), 'https:', settings),
  };
}

function tunnelling<T extends HttpAgent>(agent: T, protocol: string, settings: ProxySettings): T {
  const connect = agent.createConnection.bind(agent) as (options: object) => Duplex;
  const open = async (options: ClientRequestArgs) => {
    const host = options.host ?? '';
    const url = new URL(`${protocol}//${isIPv6(host) ? `[${host}]` : host}:${options.port}`);
    const proxy = settings.proxyFor(url);
    if (!proxy) return connect(options);
    const socket = await openTunnel(proxy, url);
    return protocol === 'https:' ? connect({ ...options, socket }) : socket;
  };
  return Object.assign(agent, {
    createConnection(options: ClientRequestArgs, done: (error: unknown, socket?: Duplex) => void) {
      open(options).then((socket) => done(null, socket), done);
    },
  });
}
