import { useState } from 'react';
import { costOf, usd } from '../../src/sdk/client/format.js';
import type { Usage } from '../../src/sdk/client/index.js';
import { useRead } from '../data/queries.js';
import { useSession } from '../data/session.js';
import { Choice } from '../parts/forms.js';
import { Page } from '../parts/page.js';
import { Loaded } from '../parts/states.js';

const DAY_MS = 86_400_000;
/** As many as the style sheet has colours. The last stands for all the rest. */
const SERIES = 6;

const compact = (number: number) =>
  number.toLocaleString('en', { notation: 'compact', maximumFractionDigits: 1 });
const MEASURES = {
  Spend: { of: (row: Usage) => row.cost_usd, show: usd },
  Tokens: { of: (row: Usage) => row.input_tokens + row.output_tokens, show: compact },
  Calls: { of: (row: Usage) => row.model_calls, show: compact },
};
type Measure = keyof typeof MEASURES;
const NAMES = Object.keys(MEASURES) as Measure[];

const total = (rows: Usage[], measure: Measure) =>
  rows.reduce((sum, row) => sum + MEASURES[measure].of(row), 0);
const shown = (rows: Usage[], measure: Measure) =>
  measure === 'Spend'
    ? costOf({ cost_usd: total(rows, measure), unpriced: rows.some((row) => row.unpriced_calls > 0) })
    : MEASURES[measure].show(total(rows, measure));

export function UsagePage() {
  const [now] = useState(Date.now);
  const [length, setLength] = useState(30);
  const [by, setBy] = useState<'agent' | 'model'>('agent');
  const [measure, setMeasure] = useState<Measure>('Spend');
  const days = Array.from({ length }, (_, index) =>
    new Date(now - (length - 1 - index) * DAY_MS).toISOString().slice(0, 10),
  );
  // An operator is sent every tenant's rows.
  const all = useRead(['usage', days[0]], (client) => client.usage({ from: days[0] }), {
    keepsPrevious: true,
  });
  const { tenant } = useSession().identity;
  const [isOfAll, setOfAll] = useState(false);
  const hasOthers = all.data?.some((row) => row.tenant !== tenant);
  const usage = { ...all, data: all.data?.filter((row) => isOfAll || row.tenant === tenant) };
  return (
    <Page
      title="Usage"
      actions={
        <Choice
          label="Period"
          options={[
            [7, '7 days'],
            [30, '30 days'],
            [90, '90 days'],
          ]}
          value={length}
          onChange={setLength}
        />
      }
    >
      {hasOthers && (
        <Choice
          label="Tenants"
          options={[
            [false, `Tenant ${tenant}`],
            [true, 'All tenants'],
          ]}
          value={isOfAll}
          onChange={setOfAll}
        />
      )}
      <Loaded query={usage} empty={`No model has been called in the last ${length} days.`}>
        {(rows) => {
          const nameOf = (row: Usage) =>
            `${isOfAll ? `${row.tenant}: ` : ''}${row[by]}${row.rehearsal ? ' (rehearsals)' : ''}`;
          const rehearsed = rows.filter((row) => row.rehearsal);
          const groups = [...new Set(rows.map(nameOf))]
            .map((name) => ({ name, rows: rows.filter((row) => nameOf(row) === name) }))
            .sort((a, b) => total(b.rows, measure) - total(a.rows, measure));
          return (
            <>
              <div className="totals" role="group" aria-label="Measure">
                {NAMES.map((name) => (
                  <button
                    key={name}
                    className="card"
                    aria-pressed={name === measure}
                    onClick={() => setMeasure(name)}
                  >
                    {name} <b>{shown(rows, name)}</b>
                    {rehearsed.length > 0 && <small>{shown(rehearsed, name)} of it in rehearsals</small>}
                  </button>
                ))}
              </div>
              <section className="card stack">
                <div className="detail-head">
                  <h2>
                    {measure} a day <small>UTC</small>
                  </h2>
                  <Choice
                    label="Split by"
                    options={[
                      ['agent', 'By agent'],
                      ['model', 'By model'],
                    ]}
                    value={by}
                    onChange={setBy}
                  />
                </div>
                <Chart days={days} groups={groups} measure={measure} />
                <table>
                  <thead>
                    <tr>
                      <th>{by === 'agent' ? 'Agent' : 'Model'}</th>
                      {NAMES.map((name) => (
                        <th key={name} className="figure">
                          {name}
                        </th>
                      ))}
                    </tr>
                  </thead>
                  <tbody>
                    {groups.map(({ name, rows }, index) => (
                      <tr key={name}>
                        <th scope="row">
                          <span className={`swatch ${colourOf(index)}`} /> {name}
                        </th>
                        {NAMES.map((measure) => (
                          <td key={measure} className="figure">
                            {shown(rows, measure)}
                          </td>
                        ))}
                      </tr>
                    ))}
                  </tbody>
                </table>
              </section>
            </>
          );
        }}
      </Loaded>
    </Page>
  );
}

const colourOf = (index: number) => `series-${Math.min(index + 1, SERIES)}`;

function Chart({
  days,
  groups,
  measure,
}: {
  days: string[];
  groups: { name: string; rows: Usage[] }[];
  measure: Measure;
}) {
  const { show } = MEASURES[measure];
  const columns = days.map((day) => {
    const parts = groups.map(({ name, rows }) => ({
      name,
      value: total(
        rows.filter((row) => row.day === day),
        measure,
      ),
    }));
    return { day, parts, sum: parts.reduce((sum, { value }) => sum + value, 0) };
  });
  const peak = columns.reduce((highest, column) => (column.sum > highest.sum ? column : highest));
  return (
    <div
      className="chart"
      role="img"
      aria-label={`${measure} a day, at most ${show(peak.sum)}, on ${peak.day}`}
    >
      <div className="scale">
        <span>{show(peak.sum)}</span>
        <span>{show(peak.sum / 2)}</span>
        <span>0</span>
      </div>
      <div className="columns">
        {columns.map(({ day, parts, sum }) => (
          <div
            key={day}
            title={[
              `${day}: ${show(sum)}`,
              ...parts.filter(({ value }) => value > 0).map(({ name, value }) => `${name}: ${show(value)}`),
            ].join('\n')}
          >
            {parts.map(
              ({ name, value }, index) =>
                value > 0 && (
                  <span
                    key={name}
                    className={colourOf(index)}
                    style={{ height: `${(value / peak.sum) * 100}%` }}
                  />
                ),
            )}
          </div>
        ))}
      </div>
      <div className="days">
        <span>{days[0]}</span>
        <span>today</span>
      </div>
    </div>
  );
}
