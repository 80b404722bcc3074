import { Component, type ReactNode } from 'react';
import { isTransient } from '../../src/sdk/client/http.js';
import { PerdureError } from '../../src/sdk/client/index.js';

export const Loading = () => (
  <p className="loading" role="status">
    Loading…
  </p>
);

export const Empty = ({ children }: { children: ReactNode }) => (
  <div className="empty">
    <p>{children}</p>
  </div>
);

const TOO_LATE = 'This was already settled, so what you just sent was not taken.';

export const isTooLate = (error: Error) => error instanceof PerdureError && error.code === 'approval_closed';

/** It is what `fetch` throws when there is no answer. */
export const isUnreachable = (error: Error | null) =>
  error instanceof TypeError && /fetch|load failed/i.test(error.message);

export const isRefusal = (error: Error | null) => error !== null && !isTransient(error);

export function Problem({ error, retry }: { error: Error | null | undefined; retry?: () => unknown }) {
  if (!error) return null;
  const faults =
    error instanceof PerdureError
      ? error.errors.filter(({ message }) => !error.message.includes(message))
      : [];
  return (
    <div className="notice bad" role="alert">
      <div>
        {isUnreachable(error)
          ? 'The service cannot be reached.'
          : isTooLate(error)
            ? TOO_LATE
            : error.message}
        {faults.map(({ field, message }) => (
          <div key={field + message}>
            {field}: {message}
          </div>
        ))}
      </div>
      {retry && (
        <button type="button" onClick={retry}>
          Try again
        </button>
      )}
    </div>
  );
}

interface Reading<T> {
  data: T | undefined;
  error: Error | null;
  refetch: () => unknown;
}

export function Loaded<T>({
  query,
  empty,
  children,
}: {
  query: Reading<T>;
  empty?: ReactNode;
  children: (data: T) => ReactNode;
}) {
  const { data, error } = query;
  // What has been deleted, or may no longer be read, is not left on screen as if it were current.
  if (data === undefined || isRefusal(error))
    return error ? <Problem error={error} retry={() => query.refetch()} /> : <Loading />;
  return empty && Array.isArray(data) && data.length === 0 ? <Empty>{empty}</Empty> : children(data);
}

export function More({
  pages,
}: {
  pages: { hasNextPage: boolean; isFetchingNextPage: boolean; fetchNextPage: () => unknown };
}) {
  if (!pages.hasNextPage) return null;
  return (
    <button className="more" disabled={pages.isFetchingNextPage} onClick={() => pages.fetchNextPage()}>
      Show more
    </button>
  );
}

/** Keeps a fault in one page from blanking the whole console. */
export class Boundary extends Component<{ children: ReactNode }, { error?: Error }> {
  override state: { error?: Error } = {};

  static getDerivedStateFromError(error: Error) {
    return { error };
  }

  override render() {
    const { error } = this.state;
    return error ? (
      <Problem error={error} retry={() => this.setState({ error: undefined })} />
    ) : (
      this.props.children
    );
  }
}
