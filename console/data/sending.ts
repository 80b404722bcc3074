// Sends what was written in a composer, once, also if its reply is lost and the page is then reloaded.
import {
  type Mode,
  PerdureError,
  type Run,
  type Submission,
  type Upload,
} from '../../src/sdk/client/index.js';
import { type Fields, parseField } from '../parts/forms.js';
import { useKept } from './drafts.js';
import { mayHaveActed, newIdempotencyKey, useAction } from './queries.js';
import { useSession } from './session.js';

export const SHOWN_TO_MODELS = /^image\/(png|jpeg|gif|webp)$/;

export interface Message {
  fields: Fields;
  input: string;
  /** They tell one set of files from another, since a file cannot be compared as JSON. */
  stamps: string[];
  /** The run that it steers. */
  runId: string | undefined;
}

type Attempt = Message & { idempotencyKey: string };

export const stampOf = ({ name, size, lastModified }: File) => [name, size, lastModified].join();

interface Destination {
  /** The name of the composer's draft. */
  name: string;
  files: File[];
  threadId?: string;
  isChat?: boolean;
  onSent: (run: Run, message: Message) => void;
}

export function useSending({ name, files, threadId, isChat, onSent }: Destination) {
  const { clientOnce } = useSession();
  const [unanswered, setUnanswered] = useKept<Attempt>(`${name}.unanswered`);
  const { mutate, isPending, error } = useAction(
    async (_client, { fields, input, runId, idempotencyKey }: Attempt) => {
      const client = clientOnce(idempotencyKey);
      const steeredRun =
        runId &&
        (await client.steer(runId, input).catch((error: unknown) => {
          // The run has answered meanwhile, so the message starts the next.
          if (!(error instanceof PerdureError && error.code === 'run_ended')) throw error;
        }));
      if (steeredRun) return steeredRun;
      const uploads = files.map((file): Upload => ({
        path: file.name,
        content: file,
        as: fields.show_images && SHOWN_TO_MODELS.test(file.type) ? 'image' : undefined,
      }));
      return client.submit(
        { ...submissionOf(fields, input), thread_id: threadId, chat: isChat },
        { uploads },
      );
    },
    (run, attempt) => {
      setUnanswered();
      onSent(run, attempt);
    },
    (error) => void (mayHaveActed(error) || setUnanswered()),
  );

  /** The attempt that may have sent these very words and files. */
  const doubtAbout = (input: string) =>
    unanswered?.input === input && unanswered.stamps.join() === files.map(stampOf).join()
      ? unanswered
      : undefined;

  return {
    isPending,
    error,
    isInDoubt: (input: string) => !isPending && doubtAbout(input) !== undefined,
    /** Words that are typed anew are a new message, even if they are the same. */
    onType: (text: string) => void (unanswered && !text.startsWith(unanswered.input) && setUnanswered()),
    send(message: Omit<Message, 'stamps'>): void {
      if (isPending) return;
      // It may have started the live run or changed the thread's options, so it is sent again just as it was.
      const attempt = doubtAbout(message.input) ?? {
        ...message,
        stamps: files.map(stampOf),
        idempotencyKey: newIdempotencyKey(),
      };
      setUnanswered(attempt);
      mutate(attempt);
    },
    /** After a change of the options, which makes it another message. */
    forget: () => void (isPending || setUnanswered()),
  };
}

function submissionOf({ agent = '', model, max_usd, mode, context }: Fields, input: string): Submission {
  return {
    agent,
    input,
    model: model?.trim(),
    mode: mode as Mode | undefined,
    budget: max_usd === undefined ? undefined : { max_usd: Number(max_usd) },
    context: context === undefined ? undefined : (parseField('Context', context) as Submission['context']),
  };
}
