import { type ReactNode, useCallback } from 'react';
import { asText } from '../../../src/sdk/client/format.js';
import type { Run } from '../../../src/sdk/client/index.js';
import { saveFile } from '../../data/download.js';
import { useAction } from '../../data/queries.js';
import { Problem } from '../../parts/states.js';
import { Markdown, Plain } from '../../parts/text.js';
import { Picture, resolvePath } from './preview.js';

/** A run's output: a value of its schema, or text whose images and links may be files of its workspace. */
export function Answer({ run: { id, output } }: { run: Run }) {
  const { mutate: download, error } = useAction((client, path: string) => saveFile(client, id, path));
  const image = useCallback(
    (source: string, alt: string) => <Picture runId={id} path={resolvePath(source)} alt={alt} />,
    [id],
  );
  const file = useCallback(
    (href: string, label: ReactNode) => (
      <button
        type="button"
        className="link"
        title={`Download ${href}`}
        onClick={() => download(resolvePath(href))}
      >
        {label}
      </button>
    ),
    [download],
  );
  if (typeof output !== 'string') return <Plain>{asText(output)}</Plain>;
  return (
    <>
      <Markdown image={image} file={file}>
        {output}
      </Markdown>
      <Problem error={error} />
    </>
  );
}
