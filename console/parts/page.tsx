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
  useEffect(() => void scrollTo(0, 0), []);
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
