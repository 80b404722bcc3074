import ipaddr from 'ipaddr.js';

/** Whether a list has this host, which is a name or an address, on this port. */
export type HostList = (host: string, port: number) => boolean;

/** A URL's host, without the brackets of an IPv6 address or the final dot of a name. */
export function hostOf(url: URL): string {
  return url.hostname.replace(/^\[|\]$|\.$/g, '');
}

export function portOf(url: URL): number {
  return Number(url.port) || (url.protocol === 'https:' ? 443 : 80);
}

/** Whether the host means something else to any other machine, so that a proxy could not reach it for us. */
export function isLocal(host: string): boolean {
  if (!ipaddr.isValid(host)) return /(^|\.)localhost$/.test(host);
  return ['loopback', 'unspecified', 'linkLocal'].includes(ipaddr.process(host).range());
}

/** Reads a list in the manner of `NO_PROXY`. Other programs share that, so an entry that only they know is skipped. */
export function parseHostList(text: string): HostList {
  const entries = text.split(/[\s,;]+/).flatMap((entry) => parseEntry(entry.toLowerCase()) ?? []);
  return (host, port) => entries.some((matches) => matches(host, port));
}

function parseEntry(entry: string): HostList | undefined {
  if (entry === '*') return () => true;
  // Windows writes this for every name that has no dot.
  if (entry === '<local>') return (host) => !/[.:]/.test(host);
  const range = rangeOf(entry);
  if (range) return (host) => isWithin(host, range);

  const written = entry.replace(/^\w+:\/\/|\/$/g, '').replace(/^\*?\./, '');
  const url = URL.parse(`http://${written}`);
  if (!url || url.pathname !== '/') return undefined;
  const name = hostOf(url);
  // Taken from the text, since a URL forgets port 80.
  const onlyPort = Number(/:(\d+)$/.exec(written)?.[1]);
  return (host, port) => (host === name || host.endsWith(`.${name}`)) && (!onlyPort || port === onlyPort);
}

type Range = ReturnType<typeof ipaddr.parseCIDR>;

/** `10.0.0.0/8`, `192.168.*`, or an IPv6 address without brackets. */
function rangeOf(entry: string): Range | undefined {
  if (ipaddr.isValidCIDR(entry)) return ipaddr.parseCIDR(entry);
  if (ipaddr.IPv6.isValid(entry)) return [ipaddr.parse(entry), 128];
  const parts = /^((?:\d+\.){1,3})\*(?:\.\*)*$/.exec(entry)?.[1]?.match(/\d+/g);
  return parts ? rangeOf(`${[...parts, 0, 0, 0].slice(0, 4).join('.')}/${parts.length * 8}`) : undefined;
}

function isWithin(host: string, range: Range): boolean {
  const address = ipaddr.isValid(host) && ipaddr.process(host);
  return address && address.kind() === range[0].kind() && address.match(range);
}
