import { useLocation } from 'wouter';
import type { Run } from '../../../src/sdk/client/index.js';
import { useDraft } from '../../data/drafts.js';
import { useAction } from '../../data/queries.js';
import { Dialog, DraftArea, Field, type Fields, Form, ModelField, UsdInput } from '../../parts/forms.js';

export function ReplayDialog({ run, from, onClose }: { run: Run; from?: number; onClose: () => void }) {
  const [, navigate] = useLocation();
  // A run that completed has no unfinished step to go on from.
  const from_step = from ?? (run.status === 'completed' ? 1 : undefined);
  const draft = useDraft(`replay.${run.id}`);
  const replay = useAction(
    (client, { model, input, max_usd }: Fields) =>
      client.replay(run.id, {
        from_step,
        model: model?.trim(),
        input,
        budget: max_usd === undefined ? undefined : { max_usd: Number(max_usd) },
      }),
    ({ id }) => {
      draft.write('');
      navigate(`/runs/${id}`);
    },
  );
  return (
    <Dialog
      title={from_step ? `Replay from step ${from_step}` : 'Replay from where it stopped'}
      onClose={onClose}
    >
      <Form action={replay} label="Start the replay" onCancel={onClose}>
        <p className="muted">
          {from_step === 1
            ? 'A new run does every step again.'
            : 'A new run takes over the earlier steps and the files as they were, at no cost. Later steps are done again.'}{' '}
          It asks before it repeats an external call that has already been made.
        </p>
        <div className="fields">
          <ModelField placeholder="As first submitted" />
          <Field label="Spend at most" hint="USD">
            <UsdInput
              name="max_usd"
              defaultValue={run.budget.max_usd ?? undefined}
              placeholder="As first submitted"
            />
          </Field>
        </div>
        <Field label="Added input" hint="the model sees it at its first new turn">
          <DraftArea name="input" draft={draft} />
        </Field>
      </Form>
    </Dialog>
  );
}
