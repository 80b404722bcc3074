/** What ends an address in a sentence, in Markdown or in JSON, though an address could also end with it. */
const CLOSERS = /[.,;:!?)\]}*_'…。，）]$/;
/** An address with its scheme, or one that starts with a host's name, as people write them. */
const ADDRESS = /https?:\/\/[^\s<>"`]+|(?<![\w@./-])(?:[\w-]{1,63}\.){1,8}[a-z]{2,24}(?:[:/?#][^\s<>"`]*)?/gi;
/** A link in the browser's outline of a page, which may be relative to that page. */
const OUTLINE_LINK = /^\s*- \/url: "?([^\s"]+)/gm;

/**
 * Whether `url` stands whole in `text`, so that asking for it tells its server nothing new. A part of an address does
 * not count, as a choice among its parts could spell a secret.
 */
export function standsIn(text: string, url: URL): boolean {
  const page = /^URL: (\S+)/m.exec(text)?.[1];
  const links = page ? [...text.matchAll(OUTLINE_LINK)].map(([, link = '']) => URL.parse(link, page)) : [];
  if (links.some((link) => link && isSame(link, url))) return true;
  // In a Markdown link, the text may be an address too.
  for (const [found] of text.replaceAll('](', '] (').matchAll(ADDRESS))
    if (readingsOf(found).some((reading) => reading && isSame(reading, url))) return true;
  return false;
}

function readingsOf(found: string): (URL | null)[] {
  const written = found.replace(/\\([()_*[\]])/g, '$1');
  const readings = [
    written,
    written.replace(/(?<!\\)\)\W*$|\\[nt"].*/, ''),
    found.split(/(?<!\\)\)/)[0] ?? '',
  ];
  for (let rest = written; CLOSERS.test(rest) && readings.length < 12;)
    readings.push((rest = rest.slice(0, -1)));
  return readings.map((reading) => URL.parse(/^https?:/i.test(reading) ? reading : `http://${reading}`));
}

/** A call may move from http to https, and may leave out a fragment. */
function isSame(known: URL, url: URL): boolean {
  return (
    known.host === url.host &&
    known.pathname === url.pathname &&
    known.search === url.search &&
    [known.protocol, 'https:'].includes(url.protocol) &&
    [known.hash, ''].includes(url.hash)
  );
}
