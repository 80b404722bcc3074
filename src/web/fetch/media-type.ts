import { MIMEType } from 'node:util';

const TEXT = /^text\/|[/+](json|xml|yaml)$|^application\/(x-)?(javascript|ndjson|jsonl|yaml|toml|sh)$/;

export interface MediaType {
  /** Such as `text/html`. Missing if the server named none. */
  essence?: string;
  charset?: string;
}

export function parseMediaType(header: string | null): MediaType {
  try {
    const { essence, params } = new MIMEType(header ?? '');
    return { essence, charset: params.get('charset') ?? undefined };
  } catch {
    return {};
  }
}

/** Undefined for a type that is not text. */
export function formatOf({ essence }: MediaType): 'html' | 'text' | 'unknown' | undefined {
  if (essence === undefined) return 'unknown';
  if (essence === 'text/html' || essence === 'application/xhtml+xml') return 'html';
  return TEXT.test(essence) ? 'text' : undefined;
}
