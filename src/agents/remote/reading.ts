// What a remote agent's message or task comes to, as text for a model.
import { type Message, type Part, Role, type Task, TaskState } from '@a2a-js/sdk';
import { textOfInlineFile } from '../../tools/inline-file.js';
import { markRounded } from '../../domain/numbers.js';

interface Open {
  task: { id: string; contextId: string };
  text: string;
  /** Tells one request for input from the next. */
  mark: string;
}

export type Reading =
  { state: 'completed' | 'failed'; text: string } | ({ state: 'working' | 'asking' } & Open);

const FAILURES: Partial<Record<TaskState, string>> = {
  [TaskState.TASK_STATE_FAILED]: 'failed.',
  [TaskState.TASK_STATE_CANCELED]: 'had its task cancelled.',
  [TaskState.TASK_STATE_REJECTED]: 'rejected the task.',
};

export function readingOf(answer: Message | Task): Reading {
  if ('messageId' in answer) return { state: 'completed', text: textOf(answer.parts) };
  const { id, contextId, status, artifacts, history } = answer;
  if (!id || !status) throw new Error('its answer is a task with no id or no status');
  const said = textOf(status.message?.parts ?? []);
  const failure = FAILURES[status.state];
  if (failure) return { state: 'failed', text: `${failure} ${said}`.trim() };
  const open = {
    task: { id, contextId },
    text: said,
    mark: status.message?.messageId || (status.timestamp ?? ''),
  };
  switch (status.state) {
    case TaskState.TASK_STATE_COMPLETED: {
      const made = artifacts
        .map(({ parts }) => textOf(parts))
        .filter(Boolean)
        .join('\n\n');
      const last = history.findLast(({ role }) => role === Role.ROLE_AGENT);
      return { state: 'completed', text: made || said || textOf(last?.parts ?? []) };
    }
    case TaskState.TASK_STATE_SUBMITTED:
    case TaskState.TASK_STATE_WORKING:
      return { state: 'working', ...open };
    case TaskState.TASK_STATE_INPUT_REQUIRED:
    case TaskState.TASK_STATE_AUTH_REQUIRED:
      return { state: 'asking', ...open };
    default:
      throw new Error('its answer is a task in no state that A2A has');
  }
}

/** Streamed text comes in many parts, which join with nothing between them. A file's address is never fetched. */
function textOf(parts: Part[]): string {
  return parts
    .map(({ content, filename, mediaType }) => {
      if (content?.$case === 'text') return content.value;
      if (content?.$case === 'data')
        return `\n${JSON.stringify(content.value, (_key, value: unknown) => markRounded(value))}\n`;
      const name = filename || mediaType || 'unnamed';
      const text = content?.$case === 'raw' ? textOfInlineFile(content.value, name, mediaType) : undefined;
      if (text !== undefined) return `\n[The file ${name}:]\n${text}\n`;
      const where = content?.$case === 'url' ? `, at ${content.value}` : '';
      return `\n[A file that is not kept here: ${name}${where}]\n`;
    })
    .join('')
    .trim();
}
