import { useState } from 'react';
import { Link } from 'wouter';
import { oneLine, usd, usdLimit } from '../../src/sdk/client/format.js';
import { path } from '../../src/sdk/client/http.js';
import type { Schedule } from '../../src/sdk/client/index.js';
import type { ScheduleFire } from '../../src/domain/schedule.js';
import { useAction, usePages, useRead } from '../data/queries.js';
import { useMay } from '../data/session.js';
import { AgentField, Dialog, Field, type Fields, Form, UsdInput } from '../parts/forms.js';
import { Badge, When } from '../parts/labels.js';
import { Page } from '../parts/page.js';
import { Loaded, More, Problem } from '../parts/states.js';

const routeOf = (name: string) => path`/v1/schedules/${name}`;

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
      {isAdding && <NewSchedule onClose={() => setAdding(false)} />}
    </Page>
  );
}

function ScheduleCard({ schedule }: { schedule: Schedule }) {
  const { name, cron, time_zone, paused, run, next_run_at, last_skipped, total_usd, max_total_usd } =
    schedule;
  const [shown, show] = useState<'fires' | 'delete'>();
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
          {usd(total_usd)}
          {max_total_usd !== undefined && ` of ${usdLimit(max_total_usd)}`} spent, or set aside for its live
          runs
        </span>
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
            <button onClick={() => show('delete')}>Delete</button>
          </>
        )}
      </div>
      <Problem error={pause.error} />
      {shown === 'fires' && <Fires name={name} />}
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

function NewSchedule({ onClose }: { onClose: () => void }) {
  const add = useAction(async (client, { name = '', agent, input, max_total_usd, ...times }: Fields) => {
    // The route would replace it.
    if ((await client.schedules()).some((other) => other.name === name))
      throw new Error(`There is already a schedule named ${name}.`);
    const body = { ...times, run: { agent, input }, max_total_usd: max_total_usd && Number(max_total_usd) };
    await client.request('PUT', routeOf(name), { body });
  }, onClose);
  return (
    <Dialog title="New schedule" onClose={onClose}>
      <Form action={add} label="Schedule it" onCancel={onClose}>
        <div className="fields">
          <Field label="Name">
            <input name="name" required />
          </Field>
          <AgentField />
          <Field label="When" hint="cron">
            <input name="cron" className="code" required defaultValue="0 9 * * mon-fri" />
          </Field>
          <Field label="Time zone">
            <input
              name="time_zone"
              required
              defaultValue={Intl.DateTimeFormat().resolvedOptions().timeZone}
            />
          </Field>
        </div>
        <Field label="Task">
          <textarea name="input" rows={3} required />
        </Field>
        <Field label="Spend at most" hint="USD, for all of its runs together">
          <UsdInput name="max_total_usd" placeholder="No limit" />
        </Field>
      </Form>
    </Dialog>
  );
}
