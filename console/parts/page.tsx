import { type ReactNode, useEffect } from 'react';

interface Props {
  title: string;
  /** Above the title. */
  trail?: ReactNode;
  actions?: ReactNode;
  isNarrow?: boolean;
  children: ReactNode;
}

export function Page({ title, trail, actions, isNarrow, children }: Props) {
  useEffect(() => {
    document.title = `${title} · Perdure`;
  }, [title]);
  useKeptScroll();
  return (
    <div className={isNarrow ? 'page narrow' : 'page'}>
      <div className="page-head">
        <div>
          {trail && <div className="trail">{trail}</div>}
          <h1>{title}</h1>
        </div>
        {actions && <div className="row">{actions}</div>}
      </div>
      {children}
    </div>
  );
}

/** A page opens at its top, or after Back, where it was when a link was followed. */
function useKeptScroll(): void {
  useEffect(() => {
    history.scrollRestoration = 'manual';
    scrollTo(0, (history.state as { scrollY?: number } | null)?.scrollY ?? 0);
    const keep = () => history.replaceState({ scrollY }, '');
    addEventListener('click', keep, true);
    return () => removeEventListener('click', keep, true);
  }, []);
}
