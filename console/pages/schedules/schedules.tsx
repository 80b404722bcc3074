import { useState } from 'react';
import { Link } from 'wouter';
import { oneLine, usd, usdLimit } from '../../../src/sdk/client/format.js';
import type { Schedule } from '../../../src/sdk/client/index.js';
import type { ScheduleFire } from '../../../src/domain/schedule.js';
import { useAction, usePages, useRead } from '../../data/queries.js';
import { useMay } from '../../data/session.js';
import { Dialog, type Fields, Form } from '../../parts/forms.js';
import { Badge, When } from '../../parts/labels.js';
import { Page } from '../../parts/page.js';
import { Loaded, More, Problem } from '../../parts/states.js';
import { ScheduleForm, routeOf } from './form.js';

export function Schedules() {
  const [isAdding, setAdding] = useState(false);
  const schedules = useRead(['schedules'], (client) => client.schedules());
  return (
    <Page
      title="Schedules"
      actions={useMay('submit') && <button onClick={() => setAdding(true)}>New schedule</button>}
      isNarrow
    >
      <Loaded query={schedules} empty="Nothing is scheduled.">
        {(schedules) => schedules.map((schedule) => <ScheduleCard key={schedule.name} schedule={schedule} />)}
      </Loaded>
      {isAdding && <ScheduleForm onClose={() => setAdding(false)} />}
    </Page>
  );
}

function ScheduleCard({ schedule }: { schedule: Schedule }) {
  const { name, cron, time_zone, paused, run, next_run_at, last_skipped, total_usd, max_total_usd } =
    schedule;
  const { reserved_usd } = schedule;
  const [shown, show] = useState<'fires' | 'delete'>();
  // As it was when its form was opened.
  const [edited, edit] = useState<Schedule>();
  const close = () => show(undefined);
  const pause = useAction((client) => client.request('PATCH', routeOf(name), { body: { paused: !paused } }));
  const remove = useAction((client, _fields: Fields) => client.request('DELETE', routeOf(name)));
  return (
    <section className="card stack" aria-label={name}>
      <div className="detail-head">
        <h2>{name}</h2>
        <Badge status={paused ? 'paused' : last_skipped ? 'skipped' : 'active'} />
      </div>
      <p className="words">
        <b>{run.agent}:</b> {oneLine(run.input, 300)}
      </p>
      <div className="facts">
        <span>
          <code>{cron}</code> {time_zone}
        </span>
        {next_run_at && (
          <span>
            next <When at={next_run_at} />
          </span>
        )}
        <span>
          {usd(Math.max(0, total_usd - reserved_usd))}
          {max_total_usd !== undefined && ` of ${usdLimit(max_total_usd)}`} spent
        </span>
        {reserved_usd > 0 && <span>{usd(reserved_usd)} set aside for its live runs</span>}
      </div>
      {last_skipped && (
        <p className="words" role="status">
          <b>Skipped when it last came due.</b> {last_skipped}
        </p>
      )}
      <div className="row">
        <button aria-expanded={shown === 'fires'} onClick={() => show(shown ? undefined : 'fires')}>
          History
        </button>
        {useMay('submit') && (
          <>
            <button onClick={() => pause.mutate()}>{paused ? 'Resume' : 'Pause'}</button>
            <button onClick={() => edit(schedule)}>Edit</button>
            <button onClick={() => show('delete')}>Delete</button>
          </>
        )}
      </div>
      <Problem error={pause.error} />
      {shown === 'fires' && <Fires name={name} />}
      {edited && <ScheduleForm of={edited} onClose={() => edit(undefined)} />}
      {shown === 'delete' && (
        <Dialog title={`Delete ${name}?`} onClose={close}>
          <Form action={remove} label="Delete it" isDanger onCancel={close}>
            <p>Its runs are kept.</p>
          </Form>
        </Dialog>
      )}
    </section>
  );
}

function Fires({ name }: { name: string }) {
  const fires = usePages<ScheduleFire>(`${routeOf(name)}/fires`, { limit: 20 });
  return (
    <>
      <Loaded query={fires} empty="It has not come due yet.">
        {(fires) => (
          <ul className="tree">
            {fires.map(({ at, run_id, skipped }) => (
              <li key={at}>
                {new Date(at).toLocaleString()}:{' '}
                {run_id ? <Link to={`/runs/${run_id}`}>the run</Link> : `skipped, ${skipped}`}
              </li>
            ))}
          </ul>
        )}
      </Loaded>
      <More pages={fires} />
    </>
  );
}
