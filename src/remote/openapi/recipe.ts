// A recipe says how a tool's arguments become a request. Runs store it, so a key that is added must be optional.

/** How a value is written, in OpenAPI's own terms. With `contentType`, it is written whole in that type. */
export interface Encoding {
  style?: string;
  explode?: boolean;
  allowReserved?: boolean;
  contentType?: string;
}

export interface ParameterRecipe extends Encoding {
  name: string;
  in: 'path' | 'query' | 'header' | 'cookie';
  /** Its name among the tool's arguments. */
  argument: string;
}

export interface BodyFormat {
  /** For a file, this may be a list of types and ranges, such as `image/*, application/pdf`. */
  mediaType: string;
  /** Of a form, by field. Fields that are plain text have none. */
  fields?: Record<string, Encoding>;
}

/** Its own `mediaType` and `fields` are for a body that holds no file. */
export interface Recipe extends Partial<BodyFormat> {
  method: string;
  /** The document's own; `base_url` takes its place. */
  server: string | undefined;
  path: string;
  parameters: ParameterRecipe[];
  /** For a body that is a workspace file, or holds some. */
  upload?: BodyFormat;
}

/** The key of the object by which a model names a file: `{ "workspace_file": "out/report.pdf" }`. */
export const FILE_KEY = 'workspace_file';

const KINDS = [
  ['json', /^(application|text)\/([\w.*-]+\+)?json\s*(;|$)/i],
  ['form', /^application\/x-www-form-urlencoded\s*(;|$)/i],
  ['multipart', /^multipart\//i],
  ['text', /^text\/|[/+.-](xml|yaml|ndjson|jsonl|jsonlines|json-seq|graphql|sql|jwt)\s*(;|$)/i],
] as const;

export type Kind = (typeof KINDS)[number][0] | 'binary';

export function kindOf(mediaType: string): Kind {
  return KINDS.find(([, pattern]) => pattern.test(mediaType))?.[0] ?? 'binary';
}
