import { closest, distance } from 'fastest-levenshtein';
import { z } from 'zod';

const STATUS_BY_CODE = {
  unreadable_request: 400,
  unauthorized: 401,
  forbidden: 403,
  not_found: 404,
  idempotency_conflict: 409,
  outcome_unknown: 409,
  approval_closed: 409,
  call_ended: 409,
  run_ended: 409,
  run_live: 409,
  run_not_started: 409,
  run_continued: 409,
  already_replayed: 409,
  busy: 409,
  sub_agent: 409,
  agent_exists: 409,
  thread_busy: 409,
  version_conflict: 409,
  request_too_large: 413,
  invalid_request: 422,
  unknown_agent: 422,
  unknown_model: 422,
  model_unpriced: 422,
  quota_exceeded: 429,
  not_ready: 503,
  storage_unavailable: 503,
  disk_full: 507,
} as const;

export type RefusalCode = keyof typeof STATUS_BY_CODE;

export interface FieldError {
  field: string;
  message: string;
}

/** A request that the service will not carry out, for a reason that the caller can act on. */
export class Refusal extends Error {
  readonly status: number;
  retryAfterS?: number;

  constructor(
    readonly code: RefusalCode,
    message: string,
    readonly errors: FieldError[] = [],
  ) {
    super(message);
    this.status = STATUS_BY_CODE[code];
  }

  static tooMany(message: string, waitMs: number): Refusal {
    return Object.assign(new Refusal('quota_exceeded', message), { retryAfterS: Math.ceil(waitMs / 1000) });
  }

  static ofFields(errors: FieldError[], code: RefusalCode = 'invalid_request'): Refusal {
    return new Refusal(code, describeFields(errors).join('; '), errors);
  }

  static ofField(field: string, message: string, code?: RefusalCode): Refusal {
    return Refusal.ofFields([{ field, message }], code);
  }
}

export function describeFields(errors: FieldError[]): string[] {
  return errors.map(({ field, message }) => (field ? `${field}: ${message}` : message));
}

const MAX_REPORTED_ERRORS = 20;

export type Checked<T> = { ok: true; value: T } | { ok: false; errors: FieldError[] };

/** Parses with a Zod schema, and words each fault for the person who wrote the input. */
export function check<T>(schema: z.ZodType<T>, input: unknown): Checked<T> {
  return checkedOf(schema.safeParse(input, { error: wordIssue }));
}

/** Like `check`, for a user's schema, whose refinements may be asynchronous. */
export async function checkAsync<T>(schema: z.ZodType<T>, input: unknown): Promise<Checked<T>> {
  return checkedOf(await schema.safeParseAsync(input, { error: wordIssue }));
}

function checkedOf<T>(parsed: z.ZodSafeParseResult<T>): Checked<T> {
  if (parsed.success) return { ok: true, value: parsed.data };
  const errors = parsed.error.issues.slice(0, MAX_REPORTED_ERRORS).map((issue) => ({
    field: z.core.toDotPath(issue.path),
    message: issue.code === 'invalid_key' ? (issue.issues[0]?.message ?? issue.message) : issue.message,
  }));
  return { ok: false, errors };
}

function wordIssue(issue: z.core.$ZodRawIssue): string | undefined {
  if (issue.code === 'invalid_type' && issue.input === undefined) return `required (${issue.expected})`;
  if (issue.code === 'invalid_type' && issue.expected === 'record')
    return 'expected a map, with a name for each entry';
  if (issue.code === 'invalid_type' && issue.inst instanceof z.ZodObject) {
    return `expected object, with keys from: ${Object.keys(issue.inst.shape).join(', ')}`;
  }
  if (issue.code !== 'unrecognized_keys') return undefined;
  const known = issue.inst instanceof z.ZodObject ? Object.keys(issue.inst.shape) : [];
  return issue.keys
    .slice(0, MAX_REPORTED_ERRORS)
    .map((key) => describeUnknownKey(key.slice(0, 100), known))
    .join('; ');
}

function describeUnknownKey(key: string, known: string[]): string {
  if (known.length === 0) return `unknown key "${key}"`;
  const nearest = closest(key.toLowerCase(), known);
  const isNear = distance(key.toLowerCase(), nearest) <= Math.ceil(key.length / 4);
  return `unknown key "${key}" (${isNear ? `did you mean "${nearest}"?` : `known: ${known.join(', ')}`})`;
}
