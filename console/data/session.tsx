import { QueryClient, QueryClientProvider, useQuery } from '@tanstack/react-query';
import { type ReactNode, createContext, use, useState, useSyncExternalStore } from 'react';
import { isTransient } from '../../src/sdk/client/http.js';
import { type Identity, Perdure } from '../../src/sdk/client/index.js';
import { useChanges } from './changes.js';
import { Loaded } from '../parts/states.js';

// The browser keeps a session's token, never a key. It is no cookie, so no other site can make it be sent.
const STORED = 'perdure.session';
const HAS_ENDED = 'perdure.session-ended';
const SERVICE = new URL('.', location.href).href;

export const clientFor = (key: string, send?: typeof fetch) =>
  new Perdure({ url: SERVICE, key, fetch: send });

export function setToken(token: string | null): void {
  if (token) sessionStorage.removeItem(HAS_ENDED);
  if (token) localStorage.setItem(STORED, token);
  else localStorage.removeItem(STORED);
  // Other tabs get this event from the browser.
  dispatchEvent(new Event('storage'));
}

/** Whether the service ended the last session, rather than its user. */
export const hasSessionEnded = () => sessionStorage.getItem(HAS_ENDED) !== null;

function watchToken(onChange: () => void) {
  addEventListener('storage', onChange);
  return () => removeEventListener('storage', onChange);
}

export const useToken = () => useSyncExternalStore(watchToken, () => localStorage.getItem(STORED));

interface SignedIn {
  client: Perdure;
  /** A client whose requests have idempotency keys, which come of this one. */
  clientOnce: (idempotencyKey: string) => Perdure;
  identity: Identity;
  /** The service cannot be reached, so what is on screen may be old. */
  isCutOff: boolean;
}

const Session = createContext<SignedIn | null>(null);

function clientOfSession(token: string, idempotencyKey?: string): Perdure {
  let changes = 0;
  return clientFor(token, async (url, request) => {
    const headers = new Headers(request?.headers);
    if (idempotencyKey && request?.method !== 'GET')
      headers.set('idempotency-key', `${idempotencyKey}-${++changes}`);
    const response = await fetch(url, { ...request, headers });
    if (response.status === 401 && localStorage.getItem(STORED) === token) {
      sessionStorage.setItem(HAS_ENDED, 'true');
      setToken(null);
    }
    return response;
  });
}

export function SessionProvider({ token, children }: { token: string; children: ReactNode }) {
  const [cache] = useState(
    () =>
      new QueryClient({
        defaultOptions: {
          // The service may be on this very machine, whatever the browser makes of the network.
          queries: {
            networkMode: 'always',
            refetchOnWindowFocus: false,
            retry: (failures, error) => failures < 2 && isTransient(error),
          },
          mutations: { networkMode: 'always' },
        },
      }),
  );
  const [client] = useState(() => clientOfSession(token));
  const clientOnce = (idempotencyKey: string) => clientOfSession(token, idempotencyKey);
  const isCutOff = useChanges(client, cache);
  // Reading it again is how a session learns at once that its key has been revoked.
  const identity = useQuery(
    { queryKey: ['identity'], queryFn: () => client.identity(), meta: { on: ['keys'] } },
    cache,
  );
  return (
    <QueryClientProvider client={cache}>
      <Loaded query={identity}>
        {(identity) => <Session value={{ client, clientOnce, identity, isCutOff }}>{children}</Session>}
      </Loaded>
    </QueryClientProvider>
  );
}

export function useSession() {
  const session = use(Session);
  if (!session) throw new Error('Nobody is signed in.');
  return session;
}

export const useClient = () => useSession().client;

/** Only to hide what would be refused: the service decides. */
export function useMay(role: 'submit' | 'approve' | 'admin'): boolean {
  const { roles } = useSession().identity;
  return roles.includes(role) || roles.includes('admin');
}
