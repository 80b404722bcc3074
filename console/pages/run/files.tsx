import { Download } from 'lucide-react';
import { useDeferredValue, useEffect, useState } from 'react';
import { useLocation } from 'wouter';
import { visible } from '../../../src/sdk/client/format.js';
import { path } from '../../../src/sdk/client/http.js';
import type { FileChange, FileInfo, Run, Step } from '../../../src/sdk/client/index.js';
import { saveArchive } from '../../data/download.js';
import { isOpen } from '../../data/feed.js';
import { useAction, usePages } from '../../data/queries.js';
import { Choice } from '../../parts/forms.js';
import { Badge, bytes } from '../../parts/labels.js';
import { Loaded, More, Problem } from '../../parts/states.js';
import { Patch } from '../../parts/text.js';
import { Picture, Preview, isPicture } from './preview.js';

const VIEWS = [
  ['all', 'All files'],
  ['since', 'All changes'],
  ['step', 'This step’s'],
] as const;

export function Files({ run, steps, step: asked }: { run: Run; steps: Step[]; step?: number }) {
  const [, navigate] = useLocation();
  const [view, setView] = useState<(typeof VIEWS)[number][0]>('all');
  const last = steps.findLast((step) => !isOpen(step))?.step ?? 0;
  const chosen = Math.min(asked ?? last, last);
  const step = useDeferredValue(chosen);
  const archive = useAction((client) => saveArchive(client, run.id, step));
  return (
    <>
      <div className="row">
        <Choice label="View" options={VIEWS} value={view} onChange={setView} />
        <label className="scrub">
          <input
            type="range"
            aria-label="After step"
            min={0}
            max={last}
            value={chosen}
            onChange={({ target }) => navigate(`/runs/${run.id}/files/${target.value}`, { replace: true })}
          />
          {chosen === 0 ? 'At the start' : `After step ${chosen} of ${last}`}
        </label>
        <button onClick={() => archive.mutate()}>
          <Download /> Download all
        </button>
      </div>
      <Problem error={archive.error} />
      {view === 'all' ? (
        <Browser runId={run.id} step={step} />
      ) : (
        <Changes runId={run.id} from={view === 'since' ? 0 : Math.max(0, step - 1)} step={step} />
      )}
    </>
  );
}

function Browser({ runId, step }: { runId: string; step: number }) {
  const [chosen, setChosen] = useState<string>();
  const pages = usePages<FileInfo>(path`/v1/runs/${runId}/files`, { step, limit: 500 }, { on: [] });
  const files = pages.data?.filter(({ type }) => type !== 'dir');
  const file = files?.find(({ path }) => path === chosen) ?? files?.[0];
  // On a narrow screen, the preview is below the list.
  useEffect(() => {
    if (chosen) document.querySelector('[aria-label=Preview] h2')?.scrollIntoView({ block: 'nearest' });
  }, [chosen]);
  return (
    <Loaded query={{ ...pages, data: files }} empty="There are no files at this step.">
      {(files) => (
        <div className="split">
          <div className="files">
            <ul aria-label="Files">
              {files.map(({ path, size }) => (
                <li key={path}>
                  <button aria-current={path === file?.path} title={path} onClick={() => setChosen(path)}>
                    <span className="clip">{visible(path)}</span> <small>{bytes(size)}</small>
                  </button>
                </li>
              ))}
            </ul>
            <More pages={pages} />
          </div>
          {file && <Preview key={file.path} runId={runId} step={step} file={file} />}
        </div>
      )}
    </Loaded>
  );
}

export function Changes({ runId, from, step }: { runId: string; from: number; step: number }) {
  const pages = usePages<FileChange>(path`/v1/runs/${runId}/diff`, { from, step, limit: 30 }, { on: [] });
  return (
    <>
      <Loaded query={pages}>
        {(changes) =>
          changes.length === 0 ? (
            <p className="muted">No file changed.</p>
          ) : (
            changes.map(({ path, change, after, patch }) => (
              <details key={path} className="change" open>
                <summary>
                  <code>{visible(path)}</code> <Badge status={change} />
                </summary>
                {after && isPicture(after) ? (
                  <Picture runId={runId} step={step} path={path} alt={path} />
                ) : patch ? (
                  <Patch>{patch}</Patch>
                ) : (
                  <p className="muted pad">There is no text to compare.</p>
                )}
              </details>
            ))
          )
        }
      </Loaded>
      <More pages={pages} />
    </>
  );
}
