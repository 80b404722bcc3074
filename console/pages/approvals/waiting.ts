// The inbox's list. It only ever grows, so that no card moves, and a change reads again only what is in view.
import { useEffect, useState } from 'react';
import type { Approval } from '../../../src/sdk/client/index.js';
import { useRead } from '../../data/queries.js';
import { stageOf } from './deciding.js';

const PAGE = 100;

export interface Waiting {
  /** All that have been pending since the list was opened, in the order that they came. */
  approvals: Approval[];
  /** Where the last page begins. That page is read again at each change, which is how new approvals come. */
  cursor?: string;
  /** Nothing lay beyond the last page when it was read. It is undefined until the first has come. */
  isWhole?: boolean;
}

/** Brings `known` up to date, and adds the rest at its end. It is the same list if nothing has changed. */
export function withNews(known: Approval[], read: Approval[]): Approval[] {
  const news = new Map(read.map((approval) => [approval.id, approval]));
  const updated = known.map((approval) => {
    const now = news.get(approval.id);
    news.delete(approval.id);
    return now && stageOf(now) > stageOf(approval) ? now : approval;
  });
  const isSame = news.size === 0 && updated.every((approval, at) => approval === known[at]);
  return isSame ? known : [...updated, ...news.values()];
}

/** `lastInView` is the place of the last card that is drawn. A further page is read as that nears the end. */
export function useWaiting(tool: string | undefined, lastInView: number, earlier?: Waiting) {
  const [waiting, setWaiting] = useState<Waiting>(earlier ?? { approvals: [] });
  const { approvals, cursor } = waiting;
  const page = useRead(
    ['approvals', 'page', tool, cursor],
    (client) => client.approvals({ status: 'pending', tool, cursor, limit: PAGE }),
    { enabled: lastInView >= approvals.length - PAGE / 2, on: ['approvals'] },
  );
  // What an earlier visit left in the cache may long since have been decided.
  const read = page.isFetchedAfterMount ? page.data : undefined;
  useEffect(() => {
    if (!read) return;
    setWaiting((before) => ({
      approvals: withNews(before.approvals, read.data),
      cursor: read.next_cursor ?? before.cursor,
      isWhole: read.next_cursor === null,
    }));
  }, [read]);
  const [update] = useState(
    () => (news: Approval[]) =>
      setWaiting((before) => {
        const updated = withNews(before.approvals, news);
        return updated === before.approvals ? before : { ...before, approvals: updated };
      }),
  );
  return { waiting, update, page };
}

/** Keeps these approvals up to date for as long as it is mounted. */
export function Refresher({ of, onRead }: { of: Approval[]; onRead: (news: Approval[]) => void }) {
  const ids = of.map(({ id }) => id).join();
  const { data } = useRead(['approvals', 'these', ids], (client) => client.approvals({ ids }), {
    enabled: of.some(({ status }) => status === 'pending'),
    on: ['approvals'],
  });
  useEffect(() => data && onRead(data.data), [data, onRead]);
  return null;
}
