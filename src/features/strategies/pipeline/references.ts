import { compileSchema } from '../../../domain/json-schema.js';
import { commandOf } from '../../../domain/policy/rules.js';
import type { FieldError } from '../../../domain/refusal.js';
import type { Use } from '../../../domain/strategy.js';
import { placeholdersIn, referenceOf } from '../../../domain/template.js';
import { knownNames, messageOf } from '../../../domain/text.js';
import type { Check, Pipeline, Step } from './schema.js';

/** What can be referred to at some place in a pipeline. */
interface Visible {
  field: string;
  ids: string[];
  roots: string[];
}

/** Finds the tools and agents that a pipeline names, and each reference that could have no value. */
export class ReferenceCheck {
  readonly uses: Use[] = [];
  readonly faults: FieldError[] = [];

  constructor({ steps, output }: Pipeline) {
    const end = this.#steps(steps, { field: 'options.steps', ids: [], roots: ['input', 'earlier'] });
    this.#template(output, { ...end, field: 'options.output', roots: [...end.roots, 'context'] });
  }

  /** A step sees only those that end before it starts, so there is no cycle. Returns what is visible afterwards. */
  #steps(steps: Step[], outer: Visible): Visible {
    let { ids } = outer;
    for (const [index, step] of steps.entries()) {
      const field = `${outer.field}[${index}]`;
      if (ids.includes(step.id)) this.#fault(`${field}.id`, `an earlier step has the id "${step.id}"`);
      this.#step(step, { ...outer, field, ids });
      ids = [...ids, step.id];
    }
    return { ...outer, ids };
  }

  #step(step: Step, visible: Visible): void {
    const at = (key: string, ...roots: string[]) => ({
      ...visible,
      field: `${visible.field}.${key}`,
      roots: [...visible.roots, ...roots],
    });
    for (const key of ['when', 'unless'] as const)
      for (const reference of Object.keys(step[key] ?? {})) this.#reference(reference, at(key, 'context'));

    if ('map' in step) {
      this.#template(step.map, at('map', 'context'));
      this.#steps(step.steps, at('steps', 'item', 'index'));
    } else if ('retry_until' in step) {
      const end = this.#steps(step.steps, at('steps', 'attempt', 'failure'));
      this.#check(step.retry_until, { ...end, field: `${visible.field}.retry_until` });
    } else if ('parallel' in step) {
      for (const [name, branch] of Object.entries(step.parallel)) this.#steps(branch, at(`parallel.${name}`));
    } else if ('steps' in step) {
      this.#steps(step.steps, at('steps'));
    } else {
      this.#check(step, visible);
    }
  }

  #check(call: Check, visible: Visible): void {
    const at = (key: string) => ({ ...visible, field: `${visible.field}.${key}` });
    // The run's context reaches tools and people, and never a model.
    const withContext = (key: string) => ({ ...at(key), roots: [...visible.roots, 'context'] });
    if ('output_schema' in call && call.output_schema) {
      try {
        compileSchema(call.output_schema);
      } catch (error) {
        this.#fault(at('output_schema').field, messageOf(error));
      }
    }
    if ('agent' in call) {
      this.uses.push({ kind: 'agent', name: call.agent, field: at('agent').field });
      this.#template(call.task, at('task'));
    } else if ('prompt' in call) {
      this.#template(call.prompt, at('prompt'));
    } else if ('tool' in call) {
      this.uses.push({ kind: 'tool', name: call.tool, field: at('tool').field });
      this.#template(call.arguments, withContext('arguments'));
      if (isQuoted(commandOf({ name: call.tool, arguments: call.arguments }) ?? ''))
        this.#fault(
          at('arguments.command').field,
          'a reference is quoted for you; write it outside any quotes, comments and here-documents',
        );
    } else if ('approve' in call) {
      this.#template([call.approve, call.value], withContext('approve'));
    } else if ('ask' in call) {
      this.#template(call.ask, withContext('ask'));
    } else {
      for (const reference of Object.keys(call.when)) this.#reference(reference, withContext('when'));
    }
  }

  #template(template: unknown, visible: Visible): void {
    for (const placeholder of placeholdersIn(template)) this.#reference(referenceOf(placeholder), visible);
  }

  #reference(reference: string, { field, ids, roots }: Visible): void {
    const [root = '', id = ''] = reference.split('.');
    if (root === 'steps' || root === 'errors') {
      if (!ids.includes(id))
        this.#fault(field, `no step "${id}" ends before this one starts ${knownNames(ids)}`);
    } else if (!roots.includes(root)) {
      const why =
        root === 'context' ? 'the context is never shown to a model' : `nothing here is called "${root}"`;
      this.#fault(
        field,
        `cannot fill in \${${reference}}: ${why} ${knownNames([...roots, 'steps', 'errors'])}`,
      );
    }
  }

  #fault(field: string, message: string): void {
    this.faults.push({ field, message });
  }
}

/** Whether a reference stands where the shell would not read our quoting of its value as quoting. */
function isQuoted(command: string): boolean {
  let open: string | undefined;
  for (const [token] of command.matchAll(
    /\$\{[^}]*\}|\\\$\{|\\[^'\n]|\\'|<<(?!<)|\$\(\(|\(\(|\[\[|(?<!\S)#|['"`\n]/g,
  )) {
    if (token.endsWith('${') || (token.startsWith('${') && open)) return true;
    if (open === "'") open = token.endsWith("'") ? undefined : open;
    else if (open === '"' || open === '`') open = token === open ? undefined : open;
    else if (open === '#') open = token === '\n' ? undefined : open;
    // After a here-document or arithmetic, we do not look for its end.
    else if (!open && !/^(\\|\$\{|\n)/.test(token)) open = token;
  }
  return false;
}
