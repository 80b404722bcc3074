import { QueryClient, QueryClientProvider, useQuery } from '@tanstack/react-query';
import { type ReactNode, createContext, use, useState, useSyncExternalStore } from 'react';
import { isTransient } from '../../src/sdk/client/http.js';
import { type Identity, Perdure } from '../../src/sdk/client/index.js';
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

const Session = createContext<{ client: Perdure; identity: Identity } | null>(null);

export function SessionProvider({ token, children }: { token: string; children: ReactNode }) {
  const [cache] = useState(
    () =>
      new QueryClient({
        defaultOptions: {
          // The service may be on this very machine, whatever the browser makes of the network.
          queries: { networkMode: 'always', retry: (failures, error) => failures < 2 && isTransient(error) },
          mutations: { networkMode: 'always' },
        },
      }),
  );
  const [client] = useState(() =>
    clientFor(token, async (...request) => {
      const response = await fetch(...request);
      if (response.status === 401 && localStorage.getItem(STORED) === token) {
        sessionStorage.setItem(HAS_ENDED, 'true');
        setToken(null);
      }
      return response;
    }),
  );
  const identity = useQuery({ queryKey: ['identity'], queryFn: () => client.identity() }, cache);
  return (
    <QueryClientProvider client={cache}>
      <Loaded query={identity}>
        {(identity) => <Session value={{ client, identity }}>{children}</Session>}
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
export function useMay(role: 'submit' | 'approve'): boolean {
  const { roles } = useSession().identity;
  return roles.includes(role) || roles.includes('admin');
}
