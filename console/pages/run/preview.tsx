import { Download } from 'lucide-react';
import { useCallback, useState } from 'react';
import { visible } from '../../../src/sdk/client/format.js';
import type { FileInfo } from '../../../src/sdk/client/index.js';
import { saveFile } from '../../data/download.js';
import { useAction, useRead } from '../../data/queries.js';
import { Choice } from '../../parts/forms.js';
import { bytes } from '../../parts/labels.js';
import { Loaded, Problem } from '../../parts/states.js';
import { Markdown, Plain } from '../../parts/text.js';

const MAX_TEXT_BYTES = 1_000_000;
const MAX_PICTURE_BYTES = 10_000_000;
const PICTURE_TYPES = new Map([
  ['png', 'png'],
  ['jpg', 'jpeg'],
  ['jpeg', 'jpeg'],
  ['gif', 'gif'],
  ['webp', 'webp'],
  ['svg', 'svg+xml'],
]);

const pictureType = (path: string) => PICTURE_TYPES.get(path.slice(path.lastIndexOf('.') + 1).toLowerCase());

export const isPicture = ({ type, path, size }: FileInfo) =>
  type === 'file' && size <= MAX_PICTURE_BYTES && !!pictureType(path);

interface Place {
  runId: string;
  step: number;
}

export function Preview({ file, ...place }: Place & { file: FileInfo }) {
  const download = useAction((client) => saveFile(client, place.runId, file.path, place.step));
  return (
    <section className="detail stack" aria-label="Preview">
      <div className="detail-head">
        <h2>{visible(file.path)}</h2>
        {file.type === 'file' && (
          <button onClick={() => download.mutate()}>
            <Download /> Download
          </button>
        )}
      </div>
      <Problem error={download.error} />
      {file.type === 'link' ? (
        <p className="muted">A link to {file.target}.</p>
      ) : isPicture(file) ? (
        <Picture {...place} path={file.path} alt={file.path} />
      ) : file.size > MAX_TEXT_BYTES ? (
        <p className="muted">At {bytes(file.size)}, it is too large to show.</p>
      ) : (
        <TextFile {...place} path={file.path} />
      )}
    </section>
  );
}

/** The workspace's path for an address in Markdown, which is relative to the file `from`. */
export function resolvePath(address: string, from = ''): string {
  const base = `file:///${from.split('/').map(encodeURIComponent).join('/')}`;
  try {
    // This is where the sandbox has the workspace.
    return decodeURIComponent(new URL(address.replace(/^\/workspace\//, '/'), base).pathname.slice(1));
  } catch {
    return address;
  }
}

/** With no step, it is the latest. */
export function Picture({
  runId,
  step,
  path,
  alt,
}: {
  runId: string;
  step?: number;
  path: string;
  alt: string;
}) {
  // A `data:` URL has no origin. An SVG at a `blob:` URL would have ours, if it were opened in a tab.
  const picture = useRead(
    ['picture', runId, step, path],
    async (client) => {
      const reader = new FileReader();
      reader.readAsDataURL(
        new Blob([await client.file(runId, path, { step })], { type: `image/${pictureType(path)}` }),
      );
      await new Promise((resolve) => (reader.onloadend = resolve));
      return reader.result as string;
    },
    { isFixed: true },
  );
  return picture.data ? (
    <img className="picture" src={picture.data} alt={alt} />
  ) : (
    <span className="muted">[image: {alt || path}]</span>
  );
}

/** Null for anything but UTF-8 text. */
function textOf(bytes: ArrayBuffer): string | null {
  try {
    const text = new TextDecoder('utf-8', { fatal: true }).decode(bytes);
    return text.includes('\0') ? null : text;
  } catch {
    return null;
  }
}

function TextFile({ runId, step, path }: Place & { path: string }) {
  const [isSource, setSource] = useState(false);
  const text = useRead(
    ['text', runId, step, path],
    async (client) => textOf(await (await client.file(runId, path, { step })).arrayBuffer()),
    { isFixed: true },
  );
  const image = useCallback(
    (source: string, alt: string) => (
      <Picture runId={runId} step={step} path={resolvePath(source, path)} alt={alt} />
    ),
    [runId, step, path],
  );
  const isMarkdown = /\.(md|markdown)$/i.test(path);
  return (
    <Loaded query={text}>
      {(text) =>
        text === null ? (
          <p className="muted">It is not text, or its encoding is not UTF-8.</p>
        ) : (
          <>
            {isMarkdown && (
              <Choice
                label="Show"
                options={[
                  [false, 'Preview'],
                  [true, 'Source'],
                ]}
                value={isSource}
                onChange={setSource}
              />
            )}
            {isMarkdown && !isSource ? <Markdown image={image}>{text}</Markdown> : <Plain>{text}</Plain>}
          </>
        )
      }
    </Loaded>
  );
}
