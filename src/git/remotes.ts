import { knownNames } from '../domain/text.js';
import type { GitSettings, Remote } from './settings.js';

export interface Target {
  url: string;
  /** The entry of the config that covers it, if one does. */
  remote: Remote | undefined;
}

/** `repository` is a remote's name or a URL. A remote whose URL ends in `/` covers every repository under it. */
export function findTarget(remotes: GitSettings['remotes'], repository: string): Target {
  const named = Object.hasOwn(remotes, repository) ? remotes[repository] : undefined;
  if (named) return { url: named.url, remote: named };

  const url = URL.canParse(repository) ? new URL(repository) : undefined;
  // An escape or a parameter in the path could mean one place to us and another to the server.
  if (
    !url ||
    !/^https?:$/.test(url.protocol) ||
    url.username ||
    url.password ||
    url.search ||
    url.hash ||
    /[%;]/.test(url.pathname)
  ) {
    throw new Error(
      `"${repository}" is neither a plain http(s) URL nor the name of a remote ${knownNames(Object.keys(remotes))}.`,
    );
  }
  const bare = (href: string) => href.replace(/(\.git)?\/?$/, '');
  const covering = Object.values(remotes).filter((remote) => {
    const { href } = new URL(remote.url);
    return href.endsWith('/')
      ? url.href.startsWith(href) || bare(url.href) === bare(href)
      : bare(url.href) === bare(href);
  });
  return { url: url.href, remote: covering.sort((a, b) => b.url.length - a.url.length)[0] };
}
