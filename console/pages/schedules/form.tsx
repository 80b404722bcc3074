import { path } from '../../../src/sdk/client/http.js';
import type { Perdure, Schedule } from '../../../src/sdk/client/index.js';
import { useDraft } from '../../data/drafts.js';
import { useAction } from '../../data/queries.js';
import { AgentField, Dialog, Field, type Fields, Form, UsdInput } from '../../parts/forms.js';

export const routeOf = (name: string) => path`/v1/schedules/${name}`;

const OVERLAPS: Record<Schedule['overlap'], string> = {
  skip: 'skip this one',
  queue: 'wait for it',
  replace: 'cancel it',
  allow: 'run beside it',
};

async function create(
  client: Perdure,
  { name = '', agent, input, max_usd, max_total_usd, ...times }: Fields,
) {
  // The route would replace it.
  if ((await client.schedules()).some((other) => other.name === name))
    throw new Error(`There is already a schedule named ${name}.`);
  const run = { agent, input, budget: max_usd && { max_usd: Number(max_usd) } };
  const body = { ...times, run, max_total_usd: max_total_usd && Number(max_total_usd) };
  await client.request('PUT', routeOf(name), { body });
}

/** Sends only what was changed, so that the rest stays exactly as it is stored, also if a colleague has changed it. */
async function edit(client: Perdure, was: Schedule, fields: Fields) {
  const text = (name: string, before: string) =>
    fields[name] === before.replaceAll('\r\n', '\n') ? undefined : fields[name];
  const amount = (name: string, before: number | null = null) => {
    const now = fields[name] === undefined ? null : Number(fields[name]);
    return now === before ? undefined : now;
  };
  const max_usd = amount('max_usd', was.run.budget?.max_usd);
  const body = {
    cron: text('cron', was.cron),
    time_zone: text('time_zone', was.time_zone),
    overlap: text('overlap', was.overlap),
    max_total_usd: amount('max_total_usd', was.max_total_usd),
    run: {
      agent: text('agent', was.run.agent),
      input: text('input', was.run.input),
      budget: max_usd === undefined ? undefined : { max_usd },
    },
  };
  await client.request('PATCH', routeOf(was.name), { body });
}

/** Makes a schedule, or edits the one that is given. */
export function ScheduleForm({ of, onClose }: { of?: Schedule; onClose: () => void }) {
  const draft = useDraft(`schedule.${of?.name ?? ''}`);
  const save = useAction(
    (client, fields: Fields) => (of ? edit(client, of, fields) : create(client, fields)),
    () => {
      draft.write('');
      onClose();
    },
  );
  const zone = of?.time_zone ?? Intl.DateTimeFormat().resolvedOptions().timeZone;
  return (
    <Dialog title={of ? `Edit ${of.name}` : 'New schedule'} onClose={onClose}>
      <Form action={save} label={of ? 'Save' : 'Schedule it'} onCancel={onClose}>
        <div className="fields">
          {!of && (
            <Field label="Name">
              <input name="name" required />
            </Field>
          )}
          <AgentField initial={of?.run.agent} />
          <Field label="When" hint="cron">
            <input name="cron" className="code" required defaultValue={of?.cron ?? '0 9 * * mon-fri'} />
          </Field>
          <Field label="Time zone">
            <input name="time_zone" required defaultValue={zone} />
          </Field>
          <Field label="If the last run is live">
            <select name="overlap" defaultValue={of?.overlap}>
              {Object.entries(OVERLAPS).map(([value, words]) => (
                <option key={value} value={value}>
                  {words}
                </option>
              ))}
            </select>
          </Field>
        </div>
        <Field label="Task">
          <textarea
            name="input"
            rows={3}
            required
            defaultValue={draft.text || of?.run.input}
            onChange={({ target }) => draft.write(target.value)}
          />
        </Field>
        <div className="fields">
          <Field label="Each run’s cap" hint="USD">
            <UsdInput
              name="max_usd"
              placeholder="The agent’s"
              defaultValue={of?.run.budget?.max_usd ?? undefined}
            />
          </Field>
          <Field label="Cap on all its runs" hint="USD">
            <UsdInput name="max_total_usd" placeholder="No limit" defaultValue={of?.max_total_usd} />
          </Field>
        </div>
      </Form>
    </Dialog>
  );
}
