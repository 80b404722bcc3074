import { type LogFn, type Logger, destination, levels, pino, stdTimeFunctions } from 'pino';
import { type Redact, redactor } from '../../domain/redaction.js';
import { knownNames } from '../../domain/text.js';
import { logFields } from './scope.js';

/** The service's log. It is a class so that Nest can inject it by its type, and pino's logger fits it. */
export abstract class Log {
  abstract readonly trace: LogFn;
  abstract readonly debug: LogFn;
  abstract readonly info: LogFn;
  abstract readonly warn: LogFn;
  abstract readonly error: LogFn;
}

/** `redaction.redact` is read for each line, since what is secret changes as the service runs. */
export function createLogger(env: NodeJS.ProcessEnv): { log: Logger; redaction: { redact: Redact } } {
  const level = env.PERDURE_LOG_LEVEL?.toLowerCase() || 'info';
  if (!(level in levels.values))
    throw new Error(`PERDURE_LOG_LEVEL: no level "${level}" ${knownNames(Object.keys(levels.values))}`);
  const redaction = { redact: redactor([]) };
  // Each value is redacted separately, so that the line stays JSON.
  const redactValue = (_key: string, value: unknown) =>
    typeof value === 'string' ? redaction.redact(value) : value;
  const log = pino(
    {
      level,
      base: undefined,
      mixin: logFields,
      timestamp: stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
      hooks: { streamWrite: (line) => `${JSON.stringify(JSON.parse(line), redactValue)}\n` },
    },
    destination({ dest: 2, sync: true }),
  );
  return { log, redaction };
}
