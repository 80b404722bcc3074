import { Pause as PauseIcon } from 'lucide-react';
import { useState } from 'react';
import { Link } from 'wouter';
import type { Pause } from '../../../src/sdk/client/index.js';
import { useAction, useAgents, useRead } from '../../data/queries.js';
import { useMay, useSession } from '../../data/session.js';
import { Dialog, Field, type Fields, Form } from '../../parts/forms.js';
import { When } from '../../parts/labels.js';
import { Problem } from '../../parts/states.js';

export function PauseButton() {
  const [isOpen, setOpen] = useState(false);
  return (
    <>
      <button onClick={() => setOpen(true)}>
        <PauseIcon /> Pause
      </button>
      {isOpen && <NewPause onClose={() => setOpen(false)} />}
    </>
  );
}

function NewPause({ onClose }: { onClose: () => void }) {
  const agents = useAgents().data ?? [];
  const { tenant } = useSession().identity;
  const pause = useAction(
    (client, { agent, tool, reason }: Fields) => client.pause({ agent, tool, reason }),
    onClose,
  );
  // Both are chosen from lists, since a pause on a misspelt name would stop nothing.
  const choices = (names: string[]) =>
    [...new Set(names)].sort().map((name) => <option key={name}>{name}</option>);
  return (
    <Dialog title="Pause" onClose={onClose}>
      <Form action={pause} label="Pause now" isDanger onCancel={onClose}>
        <p className="muted">
          No matching step of the tenant {tenant} starts until you resume, approved or not. Steps in flight
          finish, and nothing is lost.
        </p>
        <div className="fields">
          <Field label="Agent">
            <select name="agent">
              <option value="">Every agent</option>
              {choices(agents.map(({ name }) => name))}
            </select>
          </Field>
          <Field label="Tool">
            <select name="tool">
              <option value="">Every tool and model</option>
              {choices(agents.flatMap(({ tools }) => tools))}
            </select>
          </Field>
        </div>
        <Field label="Reason" hint="for your colleagues">
          <input name="reason" maxLength={1000} />
        </Field>
      </Form>
    </Dialog>
  );
}

export function Pauses() {
  const pauses = useRead(['pauses'], (client) => client.pauses(), { on: ['pauses'] });
  return (
    <>
      <Problem error={pauses.error} />
      {pauses.data?.map((pause) => (
        <PauseNotice key={pause.id} pause={pause} />
      ))}
    </>
  );
}

function PauseNotice({ pause }: { pause: Pause }) {
  const { id, tenant, agent, tool, run_id, reason, key, created_at } = pause;
  const [isAsking, setAsking] = useState(false);
  const close = () => setAsking(false);
  const resume = useAction((client, _fields: Fields) => client.resume(id), close);
  const isOwn = tenant === useSession().identity.tenant;
  const scope = [
    tool ? `Calls of ${tool}` : 'All steps',
    agent && `by ${agent}`,
    run_id && 'in one run',
    !isOwn && (tenant === '*' ? 'of every tenant' : `of the tenant ${tenant}`),
  ]
    .filter(Boolean)
    .join(' ');
  return (
    <div className="notice warn">
      <div role="status">
        <strong>{scope} are paused</strong>
        <p className="words">
          By {key}, <When at={created_at} />
          {reason && `: ${reason}`} {run_id && isOwn && <Link to={`/runs/${run_id}`}>See the run</Link>}
        </p>
      </div>
      {useMay('admin') && <button onClick={() => setAsking(true)}>Resume</button>}
      {isAsking && (
        <Dialog title="Resume?" onClose={close}>
          <Form action={resume} label="Resume now" onCancel={close}>
            <p>{scope} will start again, unless another pause holds them.</p>
          </Form>
        </Dialog>
      )}
    </div>
  );
}
