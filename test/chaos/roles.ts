// Besides an agent's turns, the product asks the model for summaries, plans and verdicts. This is how the mock plays those.
import { type ModelRequest, textOf } from '../support/outside.js';
import { type ModelCall, answerOf, replyIdsIn } from './ledger.js';

/** Words of each role's instructions. */
const ROLES = {
  summariser: 'You summarise the record',
  planner: 'Break the task into subtasks',
  judge: 'You are the judge',
  reporter: 'The plan has been carried out',
  actor: 'needs_help',
};
type Role = keyof typeof ROLES | 'clerk';

/** Its id, and those of the replies that it stands for. */
export const SUMMARY = /Summary (r\d+) of((?: r\d+)*)\./;

export function roleOf({ messages: [system] }: ModelRequest): Role {
  return (Object.entries(ROLES).find(([, words]) => textOf(system).includes(words))?.[0] as Role) ?? 'clerk';
}

export function conversationOf({ userTexts }: ModelRequest, role: Role): string {
  const text = userTexts.join('\n');
  const names = [...text.matchAll(/@([\w./-]+)/g)].map(([, name]) => name!);
  const job = names[0]?.split('/')[0];
  const [, task, goal] = /^Task (\S+): .*@([\w./-]+)/m.exec(text) ?? [];
  switch (role) {
    case 'clerk':
      return names.at(-1) ?? '';
    case 'actor':
      return goal ?? '';
    case 'summariser':
      return `${job}/${summarisedIn(text).at(-1)}.summary`;
    default:
      return `${job}/${job}.${role}${role === 'judge' ? task : ''}`;
  }
}

export function finalTextOf({ userTexts }: ModelRequest, role: Role, call: ModelCall): string {
  const text = userTexts.join('\n');
  switch (role) {
    case 'clerk':
      return answerOf(call);
    case 'actor':
      return JSON.stringify({ outcome: 'done', report: answerOf(call) });
    case 'summariser':
      return `Summary ${call.id} of ${summarisedIn(text).join(' ')}.`;
    case 'judge':
      return JSON.stringify({ met: true, reason: 'Seen' });
    case 'reporter':
      return text.match(/this is r\d+;/g)?.join(' ') ?? 'No reports.';
    case 'planner': {
      const [task, job] = /task <\d+> @(\w+)/.exec(text)!;
      const subtasks = [0, 1].map((part) => ({ goal: `${task}/${job}.${part}`, milestone: 'Done' }));
      return JSON.stringify({ goal: task, milestone: 'Done', subtasks });
    }
  }
}

/** The replies that a record holds, with those of any earlier summary in it. */
function summarisedIn(record: string): string[] {
  return [
    ...replyIdsIn(SUMMARY.exec(record)?.[2] ?? ''),
    ...(record.match(/this is r\d+;/g) ?? []).flatMap(replyIdsIn),
  ];
}
