// Cancels or replays the runs that a filter finds. It acts on the runs that it has shown, and on none that came since.
import { type ReactNode, useId } from 'react';
import { Link } from 'wouter';
import { count } from '../../../src/sdk/client/format.js';
import type {
  BulkCancel,
  Cancelled,
  Page,
  Perdure,
  Replayed,
  RunFilter,
} from '../../../src/sdk/client/index.js';
import { useAction, useRead } from '../../data/queries.js';
import { Dialog, Field, type Fields, Form, ModelField, UsdInput } from '../../parts/forms.js';
import { Empty, Loaded } from '../../parts/states.js';

const AT_ONCE = 1000;

type Item = Cancelled | Replayed;

interface Props {
  filter: RunFilter;
  onClose: () => void;
}

export function CancelMany({ filter, onClose }: Props) {
  const isOver = ['completed', 'failed', 'cancelled'].includes(filter.status ?? '');
  const request = { ...filter, limit: AT_ONCE } as BulkCancel;
  return (
    <Bulk
      verb="Cancel"
      done="cancelled"
      none="No live run matches."
      list={async (client) =>
        isOver ? { data: [], next_cursor: null } : client.cancelMany({ ...request, dry_run: true })
      }
      act={(client, run_ids) => client.cancelMany({ ...request, run_ids })}
      onClose={onClose}
    >
      <p className="muted">
        Their calls in flight and their sub-agents are stopped. What they have done is kept.
      </p>
    </Bulk>
  );
}

export function ReplayMany({ filter, onClose }: Props) {
  const request = { ...filter, limit: AT_ONCE };
  return (
    <Bulk
      verb="Replay"
      done="queued for a replay"
      none={`No ${filter.status ?? (filter.failed_tool ? '' : 'failed')} run matches that has not been replayed.`}
      list={(client) => client.replayFailed({ ...request, dry_run: true })}
      act={(client, run_ids, { model, max_usd, per_minute }) =>
        client.replayFailed({
          ...request,
          run_ids,
          model: model?.trim(),
          budget: max_usd === undefined ? undefined : { max_usd: Number(max_usd) },
          per_minute: Number(per_minute),
        })
      }
      onClose={onClose}
    >
      <p className="muted">
        Each goes on from {filter.failed_tool ? 'its failed call' : 'where it stopped'}, and asks before it
        repeats an external call.
      </p>
      <div className="fields">
        <ModelField placeholder="As first submitted" />
        <Field label="Spend at most" hint="USD, for each">
          <UsdInput name="max_usd" placeholder="As first submitted" />
        </Field>
        <Field label="Start" hint="runs a minute">
          <input name="per_minute" type="number" min={1} max={60_000} required defaultValue={60} />
        </Field>
      </div>
    </Bulk>
  );
}

interface BulkProps {
  verb: string;
  done: string;
  none: string;
  list: (client: Perdure) => Promise<Page<Item>>;
  act: (client: Perdure, runIds: string[], fields: Fields) => Promise<Page<Item>>;
  onClose: () => void;
  children: ReactNode;
}

function Bulk({ verb, done, none, list, act, onClose, children }: BulkProps) {
  // The list must not change while it is being read.
  const preview = useRead(['preview', useId()], list, { isFixed: true });
  const ids = preview.data?.data.filter(({ refusal }) => !refusal).map(({ run_id }) => run_id) ?? [];
  const action = useAction((client, fields: Fields) => act(client, ids, fields));
  const close = <button onClick={onClose}>Close</button>;
  if (action.data) {
    const refused = action.data.data.filter(({ refusal }) => refusal);
    const gone = ids.length - action.data.data.length;
    return (
      <Dialog title={`${count(action.data.data.length - refused.length, 'run')} ${done}`} onClose={onClose}>
        <div className="stack" role="status">
          {gone > 0 && <p>{count(gone, 'other run')} no longer matched.</p>}
          {refused.length > 0 && <Items items={refused} />}
          {close}
        </div>
      </Dialog>
    );
  }
  return (
    <Dialog title={`${verb} these runs?`} onClose={onClose}>
      <Loaded query={preview}>
        {({ data, next_cursor }) =>
          ids.length === 0 ? (
            <div className="stack">
              {data.length > 0 ? <Items items={data} /> : <Empty>{none}</Empty>}
              {close}
            </div>
          ) : (
            <Form
              action={action}
              label={`${verb} ${count(ids.length, 'run')}`}
              isDanger={verb === 'Cancel'}
              onCancel={onClose}
            >
              <Items items={data} />
              {next_cursor && (
                <p className="notice warn">More runs match. Do this again for the next of them.</p>
              )}
              {children}
            </Form>
          )
        }
      </Loaded>
    </Dialog>
  );
}

function Items({ items }: { items: Item[] }) {
  return (
    <ul className="list previewed" aria-label="Runs">
      {items.map(({ run_id, agent, task, status, refusal }) => (
        <li key={run_id} className="pad">
          <Link to={`/runs/${run_id}`} className="clip">
            {task || run_id}
          </Link>
          <small className="words">
            {agent} · {refusal ? `left out: ${refusal.message}` : status}
          </small>
        </li>
      ))}
    </ul>
  );
}
