import { useLocation } from 'wouter';
import { useAgents } from '../data/queries.js';
import { useMay } from '../data/session.js';
import { Composer } from '../parts/composer.js';
import { Page } from '../parts/page.js';
import { Empty, Loaded } from '../parts/states.js';

export function NewTask({ agent }: { agent?: string }) {
  const [, navigate] = useLocation();
  const agents = useAgents();
  if (!useMay('submit'))
    return (
      <Page title="New task" isNarrow>
        <Empty>This key lacks the role “submit”.</Empty>
      </Page>
    );
  return (
    <Page title="New task" isNarrow>
      <Loaded query={agents} empty="There is no agent that this key may use.">
        {() => (
          <div className="card">
            <Composer
              label="Task"
              button="Start"
              agent={agent}
              onSent={({ id }) => navigate(`/runs/${id}`)}
            />
          </div>
        )}
      </Loaded>
    </Page>
  );
}
