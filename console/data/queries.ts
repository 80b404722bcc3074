import {
  type QueryKey,
  useInfiniteQuery,
  useMutation,
  useQuery,
  useQueryClient,
} from '@tanstack/react-query';
import type { Query } from '../../src/sdk/client/http.js';
import type { Page, Perdure } from '../../src/sdk/client/index.js';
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

/** Anything may have changed after it, so whatever is on screen is read again. */
export function useAction<Result, Input = void>(
  act: (client: Perdure, input: Input) => Promise<Result>,
  onDone?: (result: Result) => void,
) {
  const [client, cache] = [useClient(), useQueryClient()];
  return useMutation({
    mutationFn: (input: Input) => act(client, input),
    onSuccess: onDone,
    onSettled: () => void cache.invalidateQueries(),
  });
}

export const useAgents = () => useRead(['agents'], (client) => client.agents());

export const useInbox = () =>
  useRead(['inbox'], (client) => client.approvals({ status: 'pending' }), { refetchInterval: POLL_MS });
