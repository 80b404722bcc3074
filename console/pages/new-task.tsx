import { useLocation } from 'wouter';
import { useAgents } from '../data/queries.js';
import { Composer } from '../parts/composer.js';
import { Page } from '../parts/page.js';
import { Loaded } from '../parts/states.js';

export function NewTask({ agent }: { agent?: string }) {
  const [, navigate] = useLocation();
  return (
    <Page title="New task" isNarrow>
      <Loaded query={useAgents()} empty="There is no agent that this key may use.">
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
