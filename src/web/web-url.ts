import { cutMiddle } from '../domain/text.js';

/** Parses an address that a model or a redirect gave. Any other scheme could reach this machine's files. */
export function webUrl(text: string, base?: URL): URL {
  const url = URL.parse(text, base?.href);
  if (url?.protocol !== 'http:' && url?.protocol !== 'https:') {
    throw new Error(
      `"${cutMiddle(text, 200)}" is not a web address: it must start with http:// or https://.`,
    );
  }
  if (url.username || url.password) throw new Error('An address may not hold a user name or a password.');
  return url;
}
