import { Link } from 'wouter';
import { asText, count } from '../../src/sdk/client/format.js';
import { useAgents } from '../data/queries.js';
import { useMay } from '../data/session.js';
import { Page } from '../parts/page.js';
import { Loaded } from '../parts/states.js';
import { Plain } from '../parts/text.js';

export function Agents() {
  const maySubmit = useMay('submit');
  return (
    <Page title="Agents">
      <Loaded query={useAgents()} empty="There is no agent that this key may use.">
        {(agents) => (
          <div className="cards">
            {agents.map(
              ({ name, description, model, strategy, tools, delegates, version, problem, definition }) => (
                <section key={name} className="card stack tight">
                  <div className="detail-head">
                    <h2>{name}</h2>
                    {maySubmit && !problem && (
                      <Link to={`/new/${name}`} className="button" aria-label={`Give a task to ${name}`}>
                        Give a task
                      </Link>
                    )}
                  </div>
                  <p className="muted">
                    {strategy} on {model} · {version === null ? 'from the config' : `version ${version}`}
                  </p>
                  {description && <p>{description}</p>}
                  {problem && <p className="notice bad">{problem}</p>}
                  {delegates.length > 0 && <p>Delegates to {delegates.join(', ')}.</p>}
                  {tools.length > 0 && (
                    <details open={tools.length <= 12}>
                      <summary>{count(tools.length, 'tool')}</summary>
                      <ul className="chips">
                        {tools.map((tool) => (
                          <li key={tool}>{tool}</li>
                        ))}
                      </ul>
                    </details>
                  )}
                  {definition && (
                    <details>
                      <summary>Definition</summary>
                      <Plain>{asText(definition)}</Plain>
                    </details>
                  )}
                </section>
              ),
            )}
          </div>
        )}
      </Loaded>
    </Page>
  );
}
