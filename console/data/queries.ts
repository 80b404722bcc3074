import {
  type QueryKey,
  useInfiniteQuery,
  useMutation,
  useQuery,
  useQueryClient,
} from '@tanstack/react-query';
import { useRef } from 'react';
import type { Query } from '../../src/sdk/client/http.js';
import { type Page, type Perdure, PerdureError } from '../../src/sdk/client/index.js';
import { isUnreachable } from '../parts/states.js';
import { type Dependence, refresh } from './changes.js';
import { useClient, useSession } from './session.js';

interface Freshness extends Pick<Dependence, 'on' | 'isFixed'> {
  enabled?: boolean;
  /** Shows what was there for another key until the new data has come. */
  keepsPrevious?: boolean;
}

/** It is read again whenever what it depends on may have changed. */
export function useRead<T>(
  key: QueryKey,
  read: (client: Perdure) => Promise<T>,
  { keepsPrevious, enabled, ...meta }: Freshness = {},
) {
  const client = useClient();
  return useQuery<T>({
    queryKey: key,
    queryFn: () => read(client),
    placeholderData: keepsPrevious ? (previous) => previous : undefined,
    enabled,
    meta,
  });
}

/** A list that grows a page at a time. */
export function usePages<T>(route: string, query: Query, meta: Dependence = {}) {
  const client = useClient();
  return useInfiniteQuery({
    queryKey: [route, query],
    queryFn: ({ pageParam: cursor }) =>
      client.request<Page<T>>('GET', route, { query: { ...query, cursor } }),
    initialPageParam: undefined as string | undefined,
    getNextPageParam: (page) => page.next_cursor,
    select: ({ pages }) => pages.flatMap((page) => page.data),
    meta,
  });
}

/** Outside TLS, a browser has no `randomUUID`. */
export const newIdempotencyKey = () => crypto.getRandomValues(new Uint32Array(4)).join('-');

/** No answer came, or only a proxy's or a fault's, so the service may have done what was asked. */
export const mayHaveActed = (error: Error) =>
  error instanceof PerdureError ? error.status >= 500 : isUnreachable(error);

/**
 * Anything may have changed after it, so whatever is on screen is read again. Each request that it makes has an
 * idempotency key. The same input keeps its keys until the service has answered, so an action whose answer was lost
 * can be tried again without acting twice.
 */
export function useAction<Result, Input = void>(
  act: (client: Perdure, input: Input) => Promise<Result>,
  onDone?: (result: Result, input: Input) => void,
  onFailed?: (error: Error) => void,
) {
  const [{ clientOnce }, cache] = [useSession(), useQueryClient()];
  const attempt = useRef<{ of: string; idempotencyKey: string }>(undefined);
  return useMutation({
    mutationFn: (input: Input) => {
      const of = JSON.stringify([input]);
      if (attempt.current?.of !== of) attempt.current = { of, idempotencyKey: newIdempotencyKey() };
      return act(clientOnce(attempt.current.idempotencyKey), input);
    },
    onSuccess: (result, input) => {
      attempt.current = undefined;
      onDone?.(result, input);
    },
    onError: (error) => {
      if (error instanceof PerdureError && error.status < 500) attempt.current = undefined;
      onFailed?.(error);
    },
    onSettled: () => void refresh(cache),
  });
}

export const useAgents = () => useRead(['agents'], (client) => client.agents(), { on: ['agents'] });

export const useInbox = () =>
  useRead(['approvals', 'counts'], (client) => client.approvalCounts(), { on: ['approvals'] });
