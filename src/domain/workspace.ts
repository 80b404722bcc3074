import { z } from 'zod';
import { Ordinal, PageLimit, idOf } from './scalars.js';

/** The hash of a folder with nothing in it. It has no blob, so a run with no files needs none. */
export const EMPTY_TREE = 'empty';

export interface WorkspaceState {
  tree: string;
  /** The tree that uploads were added to, if that is all that has happened since the last step. */
  addedTo?: string;
  /** What lived in a worker's memory or cache at this step. The model is told of any that is gone at the next. */
  volatile: { id: string; what: string }[];
}

export const EMPTY_WORKSPACE: WorkspaceState = { tree: EMPTY_TREE, volatile: [] };

/** A file that came with a task, already among the blobs. */
export interface Upload {
  path: string;
  hash: string;
  size: number;
  /** It is also to be shown to the model. */
  isImage?: boolean;
  isExecutable?: boolean;
}

export const FileInfo = z.object({
  path: z.string(),
  type: z.enum(['file', 'link', 'dir']),
  size: z.int().describe('In bytes; of a folder, all that is in it'),
  mode: z.string().nullable().describe('In octal'),
  sha256: z.string().nullable(),
  target: z.string().nullable(),
});
export type FileInfo = z.infer<typeof FileInfo>;

export const LeftOutReason = z.enum(['ignored', 'repository']);
export type LeftOutReason = z.infer<typeof LeftOutReason>;

export const FileChange = z.object({
  path: z.string(),
  change: z.enum(['added', 'changed', 'removed']),
  before: FileInfo.nullable(),
  after: FileInfo.nullable(),
  patch: z.string().nullable().describe('A unified diff, for text that is not too large'),
  left_out: LeftOutReason.optional().describe('With `fold`: why this file or folder is not part of the work'),
});
export type FileChange = z.infer<typeof FileChange>;

export const StepQuery = z.strictObject({
  step: Ordinal.optional().describe(
    'The files as they were after this step; 0 is the start. Default: the latest',
  ),
});

export const FilePageQuery = StepQuery.extend({ limit: PageLimit, cursor: z.base64url().optional() });
export type FilePageQuery = z.infer<typeof FilePageQuery>;

export const FileListQuery = FilePageQuery.extend({
  path: z.string().default('.').describe('The folder to list'),
});
export type FileListQuery = z.infer<typeof FileListQuery>;

export const DiffQuery = FilePageQuery.extend({
  from: Ordinal.default(0).describe('The step to compare `step` with'),
  fold: z
    .stringbool('expected true or false')
    .optional()
    .describe('Leaves out `.git`, and gives what is ignored or a nested repository as one entry'),
  path: z.string().optional().describe('Only this file or folder, with nothing folded'),
});
export type DiffQuery = z.infer<typeof DiffQuery>;

export const UndoRequest = z.strictObject({
  step: z.int().min(0).describe('The files go back to how they were after this step; 0 is the run’s start'),
  run_id: idOf('run').optional().describe('Default: the thread’s latest run'),
});
export type UndoRequest = z.infer<typeof UndoRequest>;
