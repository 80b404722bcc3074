import { useState } from 'react';
import type { ApiKey, Role } from '../../src/domain/tenancy.js';
import { path } from '../../src/sdk/client/http.js';
import { useAction, usePages } from '../data/queries.js';
import { useMay, useSession } from '../data/session.js';
import { Dialog, Field, type Fields, Form } from '../parts/forms.js';
import { Badge, When } from '../parts/labels.js';
import { Page } from '../parts/page.js';
import { Loaded, More } from '../parts/states.js';

const ROLES: Record<Role, string> = {
  read: 'see runs and approvals, and sign in here',
  submit: 'start, steer, cancel and replay runs',
  approve: 'decide approvals',
  admin: 'do all of these, pause, and manage keys',
};

export function Keys() {
  const [isAdding, setAdding] = useState(false);
  const keys = usePages<ApiKey>('/v1/keys', {}, { on: ['keys'] });
  return (
    <Page
      title="Keys"
      actions={useMay('admin') && <button onClick={() => setAdding(true)}>New key</button>}
      isNarrow
    >
      <Loaded query={keys} empty="No key has been made yet. The service’s own admin key is not listed.">
        {(keys) => (
          <ul className="list">
            {keys.map((key) => (
              <KeyRow key={key.id} apiKey={key} />
            ))}
          </ul>
        )}
      </Loaded>
      <More pages={keys} />
      {isAdding && <NewKey onClose={() => setAdding(false)} />}
    </Page>
  );
}

function KeyRow({ apiKey: { id, name, tenant, roles, created_at, revoked_at } }: { apiKey: ApiKey }) {
  const { identity } = useSession();
  const [isAsking, setAsking] = useState(false);
  const close = () => setAsking(false);
  const revoke = useAction(
    (client, _fields: Fields) => client.request('DELETE', path`/v1/keys/${id}`),
    close,
  );
  return (
    <li className="between pad">
      <div>
        <b className="clip">{name}</b>
        <small>
          {tenant !== identity.tenant && `tenant ${tenant} · `}
          {roles.join(', ')} · made <When at={created_at} />
        </small>
      </div>
      {revoked_at ? (
        <Badge status="revoked" />
      ) : (
        <button aria-label={`Revoke ${name}`} onClick={() => setAsking(true)}>
          Revoke
        </button>
      )}
      {isAsking && (
        <Dialog title={`Revoke ${name}?`} onClose={close}>
          <Form action={revoke} label="Revoke it" isDanger onCancel={close}>
            <p>It stops working at once, with its sessions, tokens and schedules. This cannot be undone.</p>
            {name === identity.key && tenant === identity.tenant && (
              <p className="notice warn">You are signed in with a key of this name.</p>
            )}
          </Form>
        </Dialog>
      )}
    </li>
  );
}

function NewKey({ onClose }: { onClose: () => void }) {
  const own = useSession().identity.tenant;
  const make = useAction((client, { name, tenant, ...ticked }: Fields) => {
    const roles = Object.keys(ticked);
    if (roles.length === 0) throw new Error('Give the key at least one role.');
    const body = { name: name?.trim(), tenant: tenant?.trim(), roles };
    return client.request<ApiKey & { key: string }>('POST', '/v1/keys', { body });
  });
  if (make.data)
    return (
      <Dialog key="made" title={`The key ${make.data.name}`} onClose={onClose}>
        <div className="stack">
          <Field label="Copy it now" hint="it is shown only this once">
            <input
              className="code"
              readOnly
              value={make.data.key}
              onFocus={({ target }) => target.select()}
            />
          </Field>
          <button onClick={onClose}>Done</button>
        </div>
      </Dialog>
    );
  return (
    <Dialog title="New key" onClose={onClose}>
      <Form action={make} label="Make the key" onCancel={onClose}>
        <div className="fields">
          <Field label="Name" hint="for approvals and the audit trail">
            <input name="name" required autoCapitalize="off" spellCheck={false} />
          </Field>
          {own === 'default' && (
            <Field label="Tenant">
              <input name="tenant" placeholder={own} autoCapitalize="off" spellCheck={false} />
            </Field>
          )}
        </div>
        <fieldset className="bare stack tight">
          <legend>It may</legend>
          {Object.entries(ROLES).map(([role, words]) => (
            <label key={role} className="check">
              <input type="checkbox" name={role} defaultChecked={role === 'read'} />
              <span>
                <b>{role}:</b> {words}
              </span>
            </label>
          ))}
        </fieldset>
      </Form>
    </Dialog>
  );
}
