import { useState } from 'react';
import { spendOf } from '../../../src/sdk/client/format.js';
import { type BudgetChange, type Run, hasEnded } from '../../../src/sdk/client/index.js';
import { useAction, useRead } from '../../data/queries.js';
import { useMay } from '../../data/session.js';
import { Dialog, Field, type Fields, Form, UsdInput } from '../../parts/forms.js';

export function Spend({ run }: { run: Run }) {
  const { max_usd } = run.budget;
  return (
    <span className="spend">
      {max_usd !== null && (
        <meter
          aria-label="Spend against the budget"
          value={run.usage.cost_usd}
          max={max_usd}
          high={max_usd * 0.8}
          optimum={0}
        />
      )}
      {spendOf(run)}
      {!hasEnded(run) && <BudgetButton run={run} className="link" label="Change limits" />}
    </span>
  );
}

/** A sub-agent spends its root's budget, so it is the root's limits that are shown and set. */
export function BudgetButton({ run: own, label, className }: { run: Run; label: string; className: string }) {
  const rootId = own.root_run_id;
  const root = useRead(['run', rootId, own.usage], (client) => client.run(rootId), {
    enabled: rootId !== own.id,
    keepsPrevious: true,
  });
  const run = rootId === own.id ? own : root.data;
  const [isOpen, setOpen] = useState(false);
  const close = () => setOpen(false);
  const change = useAction((client, fields: Fields) => client.setBudget(rootId, limitsOf(fields)), close);
  if (!useMay('submit') || !run) return null;
  const { budget, usage } = run;
  const now = (limit: number | string | null) => (limit === null ? 'No limit' : String(limit));
  return (
    <>
      <button className={className} onClick={() => setOpen(true)}>
        {label}
      </button>
      {isOpen && (
        <Dialog title="New limits" onClose={close}>
          <Form action={change} label="Set limits" onCancel={close}>
            <p className="muted">
              Each is a total for the whole run{run !== own && ' that started this sub-agent'}. One that is
              left empty stays as it is.
            </p>
            <div className="fields">
              <Field label="Dollars" hint={`${usage.cost_usd.toPrecision(2)} spent`}>
                <UsdInput name="max_usd" placeholder={now(budget.max_usd)} />
              </Field>
              <Field label="Turns" hint={`${usage.turns} used`}>
                <input name="max_turns" type="number" min={1} placeholder={now(budget.max_turns)} />
              </Field>
              <Field label="Tokens" hint={`${usage.input_tokens + usage.output_tokens} used`}>
                <input name="max_tokens" type="number" min={1} placeholder={now(budget.max_tokens)} />
              </Field>
              <Field label="Working time" hint="such as 2h">
                <input name="max_working_time" placeholder={now(budget.max_working_time)} />
              </Field>
            </div>
          </Form>
        </Dialog>
      )}
    </>
  );
}

function limitsOf({ max_working_time, ...numbers }: Fields): BudgetChange {
  return {
    ...Object.fromEntries(Object.entries(numbers).map(([name, text]) => [name, Number(text)])),
    max_working_time,
  };
}
