import { ThumbsDown, ThumbsUp } from 'lucide-react';
import type { Run } from '../../../src/sdk/client/index.js';
import { useDraft } from '../../data/drafts.js';
import { useAction, useRead } from '../../data/queries.js';
import { useMay } from '../../data/session.js';
import { Field } from '../../parts/forms.js';
import { Badge, When } from '../../parts/labels.js';
import { Problem } from '../../parts/states.js';

/** What people have said of a run, and the reader's own say. */
export function RunFeedback({ run }: { run: Run }) {
  const said = useRead(['feedback', run.id], (client) => client.feedback(run.id));
  const draft = useDraft(`feedback.${run.id}`);
  const give = useAction(
    (client, { score, comment }: { score: number; comment: string }) =>
      client.giveFeedback(run.id, { score, comment: comment.trim() || undefined }),
    (_feedback, { comment }) => draft.dropSent(comment),
  );
  const mayGive = useMay('submit');
  if (!mayGive && !said.data?.length) return null;
  return (
    <section className="stack" aria-label="Feedback">
      <h2>Feedback</h2>
      {said.data?.map(({ actor, score, comment, created_at }, index) => (
        <div key={index} className="stack tight">
          <div className="facts">
            <Badge status={score >= 0.5 ? 'good' : 'bad'}>
              {score === 1 ? 'good' : score === 0 ? 'bad' : `${score} of 1`}
            </Badge>
            <span className="words">{actor}</span>
            <When at={created_at} />
          </div>
          {comment && <p className="words">{comment}</p>}
        </div>
      ))}
      {mayGive && (
        <>
          <Field label="Comment" hint="it replaces what this key has said before">
            <textarea
              maxLength={4000}
              value={draft.text}
              onChange={({ target }) => draft.write(target.value)}
            />
          </Field>
          <div className="row">
            <button onClick={() => give.mutate({ score: 1, comment: draft.text })}>
              <ThumbsUp /> Good
            </button>
            <button onClick={() => give.mutate({ score: 0, comment: draft.text })}>
              <ThumbsDown /> Bad
            </button>
          </div>
        </>
      )}
      <Problem error={give.error ?? said.error} />
    </section>
  );
}
