// A list's filters are in its address, so that Back, a reload and a link keep them.
import { useLocation } from 'wouter';
import type { RunFilter } from '../../src/sdk/client/index.js';

/** As the query of `GET /v1/runs` has them, with each label as `metadata.KEY`. */
export type Filters = Partial<Record<string, string>>;

export const LABEL = 'metadata.';

export const entriesOf = (filters: Filters) =>
  Object.entries(filters).filter((entry): entry is [string, string] => Boolean(entry[1]));

export function addressOfRuns(filters: Filters): string {
  const query = new URLSearchParams(entriesOf(filters)).toString();
  return query ? `/runs/where/${query}` : '/runs';
}

export function useFilters(): [Filters, (next: Filters) => void] {
  const [, navigate] = useLocation();
  // The router decodes the address once, and the query would then be decoded twice.
  const [, query] = location.hash.split('/where/');
  return [Object.fromEntries(new URLSearchParams(query)), (next) => navigate(addressOfRuns(next))];
}

/** The same filters, as the body of a request about many runs has them. */
export function bodyOf(filters: Filters): RunFilter {
  const entries = entriesOf(filters);
  const labels = entries.filter(([name]) => name.startsWith(LABEL));
  return {
    ...Object.fromEntries(entries.filter((entry) => !labels.includes(entry))),
    metadata: Object.fromEntries(labels.map(([name, value]) => [name.slice(LABEL.length), value])),
  };
}
