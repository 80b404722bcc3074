// Only the cards in view exist, however many wait.
import { type VirtualItem, defaultRangeExtractor, useWindowVirtualizer } from '@tanstack/react-virtual';
import { type KeyboardEvent, memo, useCallback, useEffect, useLayoutEffect, useRef, useState } from 'react';
import { gistOfApproval, visible } from '../../../src/sdk/client/format.js';
import type { Approval } from '../../../src/sdk/client/index.js';
import { ApprovalCard, isShortcut } from './card.js';
import type { Selection } from './selection.js';
import { Refresher } from './waiting.js';

const ESTIMATED_PX = 320;
/** How many cards one request brings up to date. */
const BLOCK = 25;

/** What it takes to draw the list again just as it was. */
export interface Layout {
  measured: VirtualItem[];
  heights: Map<string, number>;
}

interface Props {
  approvals: Approval[];
  /** How many there are in all, if more have yet to be read. */
  total: number;
  layout: Layout;
  selection?: Selection;
  onRead: (news: Approval[]) => void;
  onReach: (lastInView: number) => void;
}

export function CardList({ approvals, total, layout, selection, onRead, onReach }: Props) {
  const list = useRef<HTMLOListElement>(null);
  const [top, setTop] = useState(0);
  const [focused, setFocused] = useState(0);
  const count = approvals.length;
  const rows = useWindowVirtualizer({
    count,
    scrollMargin: top,
    overscan: 3,
    estimateSize: () => ESTIMATED_PX,
    initialMeasurementsCache: layout.measured,
    // Rounded heights would shift the cards by a fraction of a pixel whenever one above is dropped.
    measureElement: (item, entry) =>
      entry?.borderBoxSize[0]?.blockSize ?? item.getBoundingClientRect().height,
    // The card that has the focus is kept, and so are those that `j` and `k` lead to.
    rangeExtractor: useCallback(
      (range: Parameters<typeof defaultRangeExtractor>[0]) => {
        const kept = [focused - 1, focused, focused + 1].filter((index) => index >= 0 && index < range.count);
        return [...new Set([...defaultRangeExtractor(range), ...kept])].sort((a, b) => a - b);
      },
      [focused],
    ),
  });
  rows.shouldAdjustScrollPositionOnItemSizeChange = ({ end }) => end <= scrollY;
  const items = rows.getVirtualItems();
  const lastInView = rows.range?.endIndex ?? 0;

  useLayoutEffect(() => setTop(list.current?.offsetTop ?? 0), []);
  useEffect(() => onReach(lastInView), [onReach, lastInView]);
  useEffect(() => () => void (layout.measured = rows.measurementsCache), [layout, rows]);
  // After Back the first card is out of sight, where a key must not decide it.
  const takesFocus = useRef(layout.measured.length === 0);
  useEffect(() => {
    if (!takesFocus.current || items.length === 0) return;
    takesFocus.current = false;
    if (!document.activeElement?.matches('select')) cardAt(0)?.focus({ preventScroll: true });
  });

  function cardAt(index: number) {
    return list.current?.querySelector<HTMLElement>(`[data-index="${index}"] .approval`);
  }

  function move(event: KeyboardEvent) {
    const by = { j: 1, k: -1 }[event.key];
    if (by && isShortcut(event)) cardAt(focused + by)?.focus();
  }

  const blocks = [...new Set(items.map(({ index }) => index - (index % BLOCK)))];
  const below = rows.getTotalSize() + top - (items.at(-1)?.end ?? top);
  return (
    <>
      <ol ref={list} className="inbox" style={{ paddingBottom: below }} onKeyDown={move}>
        {items.map(({ index, start }, at) => {
          const approval = approvals[index] as Approval;
          return (
            <li
              key={approval.id}
              ref={rows.measureElement}
              data-index={index}
              aria-posinset={index + 1}
              aria-setsize={Math.max(total, count)}
              style={{ marginTop: start - (items[at - 1]?.end ?? top) }}
              onFocus={() => setFocused(index)}
            >
              <ListedCard
                approval={approval}
                heights={layout.heights}
                isSelected={selection?.has(approval.id) ?? false}
                onSelect={selection?.toggle}
              />
            </li>
          );
        })}
      </ol>
      {blocks.map((from) => (
        <Refresher key={from} of={approvals.slice(from, from + BLOCK)} onRead={onRead} />
      ))}
    </>
  );
}

interface ListedProps {
  approval: Approval;
  heights: Layout['heights'];
  isSelected: boolean;
  onSelect?: Selection['toggle'];
}

const ListedCard = memo(function ListedCard({ approval, heights, isSelected, onSelect }: ListedProps) {
  const selector = onSelect && approval.kind === 'tool_call' && (
    <label className="select">
      <input type="checkbox" checked={isSelected} onChange={() => onSelect(approval)} />
      <span className="unseen">Select {visible(`${approval.tool}, ${gistOfApproval(approval, 60)}`)}</span>
    </label>
  );
  return <ApprovalCard approval={approval} showsRun selector={selector} heights={heights} />;
});
