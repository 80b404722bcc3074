import { type RefObject, useLayoutEffect, useState } from 'react';

/** Longer than a double click, and than it takes to see that something has moved. */
const STEADY_MS = 700;

/**
 * Whether the element has been in its place on the page for long enough that a tap or a key was meant for it. The
 * time starts again when it moves, other than by scrolling, and when `content` changes.
 */
export function useSteady(element: RefObject<HTMLElement | null>, content: unknown): boolean {
  const [steadyWith, setSteadyWith] = useState<{ content: unknown }>();
  useLayoutEffect(() => {
    let [top, timer] = [element.current?.offsetTop, 0];
    const restart = () => {
      setSteadyWith(undefined);
      clearTimeout(timer);
      timer = window.setTimeout(() => setSteadyWith({ content }), STEADY_MS);
    };
    restart();
    // Whatever grows, shrinks, comes or goes above the element changes the size of something that holds it.
    const observer = new ResizeObserver(() => {
      if (element.current?.offsetTop !== top) restart();
      top = element.current?.offsetTop;
    });
    for (let holder = element.current?.parentElement; holder; holder = holder.parentElement)
      observer.observe(holder);
    return () => {
      observer.disconnect();
      clearTimeout(timer);
    };
  }, [element, content]);
  return steadyWith !== undefined && steadyWith.content === content;
}

/**
 * From when `isHeld` turns true, keeps the element as high as it last was, so that nothing below it moves. `heights`
 * keeps that under `id` for longer than the element lasts.
 */
export function useHeldHeight(
  element: RefObject<HTMLElement | null>,
  isHeld: boolean,
  id: string,
  heights?: Map<string, number>,
): number | undefined {
  const [own] = useState(() => new Map<string, number>());
  const kept = heights ?? own;
  useLayoutEffect(() => {
    if (isHeld || !element.current) return;
    const observer = new ResizeObserver(([entry]) => {
      const height = entry?.borderBoxSize[0]?.blockSize;
      if (height) kept.set(id, height);
    });
    observer.observe(element.current);
    return () => observer.disconnect();
  }, [element, isHeld, id, kept]);
  return isHeld ? kept.get(id) : undefined;
}
