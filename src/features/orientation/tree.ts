import type { Snapshot } from '../../platform/workspace/snapshot.js';
import { type DirEntry, type Entry, readListing } from '../../platform/workspace/tree.js';

const MAX_NAMES = 60;
const MAX_PATHS = 12;
const MAX_NAME_CHARS = 60;
const NOT_OPENED = ['node_modules', '__pycache__'];

interface Node {
  name: string;
  entry: Entry;
  /** Set once the folder has been opened. */
  children?: Node[];
}

/** The top of the tree on one line, as `a.py, src/{b.py, c.py}, docs/ (200 entries)`. Folders are opened level by level, while there is room. */
export async function describeTree(files: Snapshot): Promise<string> {
  const childrenOf = async ({ hash }: Pick<DirEntry, 'hash'>): Promise<Node[]> =>
    [...(await readListing(files.blobs, hash))].map(([name, entry]) => ({ name, entry }));
  const all = await childrenOf({ hash: files.tree });
  const top = all.slice(0, MAX_NAMES);
  let room = MAX_NAMES - top.length;
  for (const queue = [...top]; queue.length > 0 && room > 0;) {
    const node = queue.shift() as Node;
    if (node.entry.kind !== 'dir' || node.name.startsWith('.') || NOT_OPENED.includes(node.name)) continue;
    const children = await childrenOf(node.entry);
    if (children.length > room) continue;
    room -= children.length;
    queue.push(...(node.children = children));
  }
  const more = all.length > top.length ? `, and ${all.length - top.length} more` : '';
  return top.length === 0 ? 'none' : show(top) + more;
}

/** The first few paths on one line. */
export function describePaths(paths: string[]): string {
  const more = paths.length > MAX_PATHS ? `, and ${paths.length - MAX_PATHS} more` : '';
  return paths.slice(0, MAX_PATHS).map(quoted).join(', ') + more;
}

/** A name is anyone's text, and must not pass for more of the status. */
function quoted(name: string): string {
  return /^[\p{L}\p{N}_.@+/-]{1,60}$/u.test(name) ? name : JSON.stringify(name.slice(0, MAX_NAME_CHARS));
}

function show(nodes: Node[]): string {
  const shown = nodes.map(({ name: own, entry, children }) => {
    const name = quoted(own);
    if (entry.kind !== 'dir') return name;
    return children ? `${name}/{${show(children)}}` : `${name}/ (${entry.count} entries)`;
  });
  return shown.join(', ');
}
