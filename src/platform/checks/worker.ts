// Runs on a thread of its own. A schema may come from a caller, and a pattern or a few references can take for ever.
import { Script, createContext } from 'node:vm';
import type { JsonObject } from '../../domain/json.js';
import { checkOnThisThread, compileSchema } from '../../domain/json-schema.js';
import type { FieldError } from '../../domain/refusal.js';
import { messageOf } from '../../domain/text.js';

export interface CheckRequest {
  schema: JsonObject;
  /** Without a subject, the schema is only compiled. */
  subject?: { value: unknown };
  limitMs: number;
}

export type CheckReply =
  { errors: FieldError[] } | { fault: string } | { isOverdue: true; wasStarved: boolean };

const script = new Script('work()');
const context = createContext({ work: undefined as unknown });
// Each dialect is compiled now, so that no check has to do that within its own time.
compileSchema({});
compileSchema({ $schema: 'draft-07' });

export default function check({ schema, subject, limitMs }: CheckRequest): CheckReply {
  context.work = () => (subject ? checkOnThisThread(schema, subject.value) : { ok: !!compileSchema(schema) });
  const before = process.cpuUsage();
  try {
    const { errors = [] } = script.runInContext(context, { timeout: limitMs }) as { errors?: FieldError[] };
    return { errors };
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ERR_SCRIPT_EXECUTION_TIMEOUT')
      return { fault: messageOf(error) };
    const { user, system } = process.cpuUsage(before);
    return { isOverdue: true, wasStarved: (user + system) / 1000 < limitMs / 2 };
  } finally {
    context.work = undefined;
  }
}
