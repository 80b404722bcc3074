import {
  type QueryKey,
  useInfiniteQuery,
  useMutation,
  useQuery,
  useQueryClient,
} from '@tanstack/react-query';
import { useRef } from 'react';
import type { Query } from '../../src/sdk/client/http.js';
import type { Approval, Page, Perdure } from '../../src/sdk/client/index.js';
import { useClient } from './session.js';

export const POLL_MS = 3000;

interface Freshness {
  refetchInterval?: number | false;
  staleTime?: number;
  enabled?: boolean;
  /** Shows what was there for another key until the new data has come. */
  keepsPrevious?: boolean;
}

export function useRead<T>(
  key: QueryKey,
  read: (client: Perdure) => Promise<T>,
  { keepsPrevious, ...freshness }: Freshness = {},
) {
  const client = useClient();
  return useQuery<T>({
    queryKey: key,
    queryFn: () => read(client),
    placeholderData: keepsPrevious ? (previous) => previous : undefined,
    ...freshness,
  });
}

/** A list that grows a page at a time. */
export function usePages<T>(route: string, query: Query, freshness: Pick<Freshness, 'refetchInterval'> = {}) {
  const client = useClient();
  return useInfiniteQuery({
    queryKey: [route, query],
    queryFn: ({ pageParam: cursor }) =>
      client.request<Page<T>>('GET', route, { query: { ...query, cursor } }),
    initialPageParam: undefined as string | undefined,
    getNextPageParam: (page) => page.next_cursor,
    select: ({ pages }) => pages.flatMap((page) => page.data),
    ...freshness,
  });
}

/**
 * Anything may have changed after it, so whatever is on screen is read again. The same input keeps its idempotency
 * key until it has succeeded, so an action whose answer was lost can be tried again without acting twice.
 */
export function useAction<Result, Input = void>(
  act: (client: Perdure, input: Input, once: { idempotencyKey: string }) => Promise<Result>,
  onDone?: (result: Result, input: Input) => void,
  onFailed?: (error: Error) => void,
) {
  const [client, cache] = [useClient(), useQueryClient()];
  const attempt = useRef<{ of: string; idempotencyKey: string }>(undefined);
  return useMutation({
    mutationFn: (input: Input) => {
      const of = JSON.stringify([input]);
      // Outside TLS, a browser has no `randomUUID`.
      if (attempt.current?.of !== of)
        attempt.current = { of, idempotencyKey: crypto.getRandomValues(new Uint32Array(4)).join('-') };
      return act(client, input, { idempotencyKey: attempt.current.idempotencyKey });
    },
    onSuccess: (result, input) => {
      attempt.current = undefined;
      onDone?.(result, input);
    },
    onError: onFailed,
    onSettled: () => void cache.invalidateQueries(),
  });
}

export const useAgents = () => useRead(['agents'], (client) => client.agents());

export const useInbox = () =>
  usePages<Approval>('/v1/approvals', { status: 'pending', limit: 100 }, { refetchInterval: POLL_MS });
