import { useEffect, useRef, useState } from 'react';
import { useLocation } from 'wouter';
import { PerdureError } from '../../src/sdk/client/index.js';
import { clientFor, hasSessionEnded, setToken, useToken } from '../data/session.js';
import icon from '../icon.svg';
import { Field, type Fields, Form } from '../parts/forms.js';
import { Loading } from '../parts/states.js';

const WRONG_KEY = 'That key is not known here, or has been revoked.';

/** With a key, or with the token of a one-time link. */
export function SignIn({ link }: { link?: string }) {
  const [, navigate] = useLocation();
  const [state, setState] = useState({ isPending: link !== undefined, error: null as Error | null });
  const isSignedIn = useToken() !== null;
  const isSpent = useRef(false);
  const fail = (error: Error) => setState({ isPending: false, error });

  function enter({ token }: { token: string }) {
    setToken(token);
    if (link) navigate('/', { replace: true });
  }

  useEffect(() => {
    document.title = 'Sign in · Perdure';
    if (!link || isSpent.current) return;
    isSpent.current = true;
    clientFor('')
      .request<{ token: string }>('POST', '/v1/session/from-link', { body: { token: link } })
      .then(enter, (error: Error) => (isSignedIn ? navigate('/', { replace: true }) : fail(error)));
  });

  function mutate({ key = '' }: Fields) {
    // A header can hold nothing else.
    if (!/^[!-~]+$/.test(key.trim())) return fail(new Error(WRONG_KEY));
    setState({ isPending: true, error: null });
    clientFor(key.trim())
      .request<{ token: string }>('POST', '/v1/session')
      .then(enter, (error: Error) =>
        fail(error instanceof PerdureError && error.status === 401 ? new Error(WRONG_KEY) : error),
      );
  }

  return (
    <main className="sign-in">
      <div className="card stack">
        <h1 className="brand">
          <img src={icon} alt="" /> Perdure
        </h1>
        {hasSessionEnded() && (
          <p className="notice warn" role="status">
            You have been signed out: the session has expired, or its key was revoked.
          </p>
        )}
        {link && state.isPending ? (
          <Loading />
        ) : (
          <Form action={{ ...state, mutate }} label="Sign in">
            <Field label="API key">
              <input name="key" type="password" required autoFocus autoComplete="current-password" />
            </Field>
          </Form>
        )}
        <p className="muted">
          Or run <code>perdure console</code> for a link that signs you in.
        </p>
      </div>
    </main>
  );
}
