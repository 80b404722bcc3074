import { relativeTime, standingOf } from '../../src/sdk/client/format.js';
import type { Run } from '../../src/sdk/client/index.js';
import { useTimely } from '../data/clock.js';

const TONES: Record<string, string> = {
  completed: 'good',
  done: 'good',
  available: 'good',
  added: 'good',
  active: 'good',
  good: 'good',
  same: 'good',
  running: 'busy',
  waiting: 'warn',
  changed: 'warn',
  denied: 'warn',
  incomplete: 'warn',
  paused: 'warn',
  rehearsal: 'warn',
  bad: 'bad',
  failed: 'bad',
  skipped: 'bad',
  removed: 'bad',
};

export function Badge({ status, children = status }: { status: string; children?: string }) {
  return <span className={`badge ${TONES[status] ?? ''}`}>{children}</span>;
}

export const RunBadge = ({ run }: { run: Run }) => <Badge status={run.status}>{standingOf(run)}</Badge>;

export function When({ at }: { at: string }) {
  return (
    <time dateTime={at} title={new Date(at).toLocaleString()}>
      {useTimely(() => relativeTime(at))}
    </time>
  );
}

export function bytes(size: number): string {
  const power = Math.min(3, Math.floor(Math.log10(size || 1) / 3));
  return `${(size / 1000 ** power).toLocaleString('en', { maximumFractionDigits: 1 })} ${['B', 'kB', 'MB', 'GB'][power]}`;
}
