import { writeFile } from 'node:fs/promises';
import { fileURLToPath } from 'node:url';
import { DefaultLogger, bundleWorkflowCode } from '@temporalio/worker';

const built = (path: string) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));

export const WORKFLOW_BUNDLE_PATH = built('workflow-bundle.js');

/** Part of the build, so that a start does not have to run webpack. */
export async function writeWorkflowBundle(): Promise<void> {
  const { code } = await bundleWorkflowCode({
    workflowsPath: built('workflows/index.js'),
    payloadConverterPath: built('workflows/payload-converter.js'),
    logger: new DefaultLogger('ERROR'),
  });
  await writeFile(WORKFLOW_BUNDLE_PATH, code);
}
