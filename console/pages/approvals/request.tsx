// What an approval asks, and what a person needs to judge that.
import { Link } from 'wouter';
import { asText, visible } from '../../../src/sdk/client/format.js';
import type { Approval } from '../../../src/sdk/client/index.js';
import { When } from '../../parts/labels.js';
import { Arguments, Markdown, Patch, Plain } from '../../parts/text.js';

type Call = NonNullable<Approval['calls']>[number];

/** Who asks, for what task, and since when. */
export function Origin({ approval, showsRun }: { approval: Approval; showsRun?: boolean }) {
  const { run_id, step, agent, task, status, created_at, expires_at, approvers } = approval;
  return (
    <p className="muted">
      {showsRun && (
        <Link className="task" to={`/runs/${run_id}/steps/${step}`}>
          {agent}: {visible(task) || 'its run'}
        </Link>
      )}
      Asked <When at={created_at} />
      {status === 'pending' && expires_at && (
        <>
          {' '}
          · expires <When at={expires_at} />
        </>
      )}
      {approvers && ` · for ${approvers.join(', ')}`}
    </p>
  );
}

/** While its arguments are being edited, the form shows them. */
export function Request({ approval, isEditing }: { approval: Approval; isEditing: boolean }) {
  const { kind, said, why, calls, edited_arguments: edited } = approval;
  return (
    <>
      {kind !== 'question' && why && <p className="words">{visible(why)}</p>}
      {said && (
        <figure className="said">
          <figcaption>The agent said</figcaption>
          <blockquote className="words" tabIndex={0}>
            {visible(said)}
          </blockquote>
        </figure>
      )}
      {kind === 'question' ? (
        <Markdown>{visible(asText(approval.arguments.question))}</Markdown>
      ) : (
        (calls ?? [edited ? { ...approval, arguments: edited, diff: null, preview: null } : approval]).map(
          (call) => <CallDetail key={call.step} call={call} isNamed={calls !== null} isEditing={isEditing} />,
        )
      )}
    </>
  );
}

export function CallDetail({
  call,
  isNamed,
  isEditing,
}: {
  call: Call;
  isNamed?: boolean;
  isEditing?: boolean;
}) {
  const { tool, arguments: values, shown, preview, diff } = call;
  // An edit's diff says all that its arguments do. A push's does not say where it goes.
  const isToldByDiff = diff && !preview;
  return (
    <div className="stack tight">
      {isNamed && <h3>{tool}</h3>}
      {!isEditing && <Arguments values={isToldByDiff ? { path: values.path ?? tool } : values} />}
      {shown && (
        <>
          <small>Sent with it, and not set by the model</small>
          <Arguments values={shown} />
        </>
      )}
      {preview && (
        <>
          <small>{isEditing ? 'The tool’s preview, before your edit' : 'The tool’s preview'}</small>
          <Plain>{visible(preview)}</Plain>
        </>
      )}
      {diff && !isEditing && <Patch keepsHeader={!diff.startsWith('--- ')}>{diff}</Patch>}
      {isToldByDiff && !isEditing && (
        <details>
          <summary>The arguments</summary>
          <Arguments values={values} />
        </details>
      )}
    </div>
  );
}
