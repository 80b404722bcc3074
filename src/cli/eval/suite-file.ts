// Adds a task to a suite's file, and keeps that file's comments.
import { existsSync } from 'node:fs';
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { type Document, isMap, isNode, isSeq, parseDocument } from 'yaml';
import { readYaml } from '../../app/config/file.js';
import { decodeFile } from '../../domain/decode.js';
import { isJsonObject } from '../../domain/json.js';
import { safe } from '../terminal/output.js';
import type { Derived } from './derive.js';
import { type WrittenTask, parseSuite } from './suite.js';

export interface NewTask {
  terms: Omit<WrittenTask, 'checks'>;
  checks: Derived[];
  /** A line for a comment above the task. */
  origin: string;
  /** Becomes the suite's judge if the task needs one and the suite has none. */
  judge: string;
}

export class SuiteFile {
  private constructor(
    private readonly path: string,
    private readonly document: Document,
    private readonly lineBreak: string,
  ) {}

  /** A file that does not exist yet is an empty suite. */
  static async open(path: string): Promise<SuiteFile> {
    if (!existsSync(path)) return new SuiteFile(path, parseDocument(''), '\n');
    const data = (await readYaml(path)) ?? {};
    if (!isJsonObject(data) || !Array.isArray(data.tasks ?? []))
      throw new Error(`${path} is not a file of tasks: expected a map with a list under "tasks".`);
    const text = decodeFile(await readFile(path), path);
    const document = parseDocument(text.replace(/\r\n?/g, '\n'), { merge: true });
    return new SuiteFile(path, document, text.includes('\r\n') ? '\r\n' : '\n');
  }

  get names(): string[] {
    const { tasks } = (this.document.toJS() ?? {}) as {
      tasks?: ({ name?: string | number } | null)[] | null;
    };
    return (tasks ?? []).map((task) => String(task?.name));
  }

  /** Throws if the suite would not be valid with the task. Returns whether it has given the suite a judge. */
  add({ terms, checks, origin, judge }: NewTask): boolean {
    const { document } = this;
    // An empty value may have comments, which go to the map or the list that takes its place.
    if (!isMap(document.contents))
      document.contents = Object.assign(document.createNode({}), {
        commentBefore: commentsOf(document.contents),
      });
    const needsJudge = checks.some(({ check }) => check.rubric) && !document.has('judge');
    if (needsJudge) document.set('judge', judge);
    const nodeOf = (value: object, comment: string | undefined) =>
      Object.assign(document.createNode(value, { aliasDuplicateObjects: false }), {
        commentBefore: comment && ` ${safe(comment)}`,
      });
    const task = nodeOf({ ...terms, checks: checks.map(({ check, why }) => nodeOf(check, why)) }, origin);
    const found = document.get('tasks', true);
    const tasks = isSeq(found)
      ? found
      : Object.assign(document.createNode([]), { commentBefore: commentsOf(found) });
    tasks.flow = false;
    tasks.add(task);
    document.set('tasks', tasks);
    parseSuite(this.path, document.toJS());
    return needsJudge;
  }

  async save(): Promise<void> {
    await mkdir(dirname(this.path), { recursive: true });
    await writeFile(this.path, this.document.toString({ lineWidth: 0 }).replaceAll('\n', this.lineBreak));
  }
}

function commentsOf(node: unknown): string | undefined {
  return (isNode(node) && [node.commentBefore, node.comment].filter(Boolean).join('\n')) || undefined;
}
