import { Link } from 'wouter';
import { useRead } from '../data/queries.js';
import { Badge, bytes } from '../parts/labels.js';
import { Page } from '../parts/page.js';
import { Loaded } from '../parts/states.js';
import { Markdown } from '../parts/text.js';

const SOURCES = { config: 'from the config', installed: 'installed by a run', built_in: 'built in' };

export function Skills() {
  return (
    <Page title="Skills">
      <Loaded query={useRead(['skills'], (client) => client.skills())} empty="There are no skills.">
        {(skills) => (
          <div className="cards">
            {skills.map(({ name, status, reason, source, location, description, warnings }, index) => (
              <section key={index} className="card stack tight">
                <div className="detail-head">
                  <h2>
                    {status === 'available' ? (
                      <Link to={`/skills/${encodeURIComponent(name)}`}>{name}</Link>
                    ) : (
                      name
                    )}
                  </h2>
                  {status !== 'available' && <Badge status={status} />}
                </div>
                <p className="muted">
                  {SOURCES[source]}
                  {source === 'config' && location && ` · ${location}`}
                </p>
                {description && <p>{description}</p>}
                {[reason, ...warnings].map(
                  (text) =>
                    text && (
                      <p key={text} className="notice warn">
                        {text}
                      </p>
                    ),
                )}
              </section>
            ))}
          </div>
        )}
      </Loaded>
    </Page>
  );
}

export function Skill({ name }: { name: string }) {
  return (
    <Page title={name} trail={<Link to="/skills">Skills</Link>} isNarrow>
      <Loaded query={useRead(['skill', name], (client) => client.skill(name), { on: ['skills'] })}>
        {({ description, body, memory, files, installed }) => (
          <>
            <p className="muted">
              {description}{' '}
              {installed && <Link to={`/runs/${installed.run_id}`}>The run that installed it</Link>}
            </p>
            <section className="card">
              <Markdown>{body}</Markdown>
            </section>
            {memory && (
              <section className="card stack">
                <h2>What runs have noted</h2>
                <Markdown>{memory}</Markdown>
              </section>
            )}
            <ul className="chips" aria-label="Its files">
              {files.map(({ path, size }) => (
                <li key={path}>
                  {path} <small>{bytes(size)}</small>
                </li>
              ))}
            </ul>
          </>
        )}
      </Loaded>
    </Page>
  );
}
