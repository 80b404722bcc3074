// Finds the parts of a backtest's request that would have no effect, and so could pass for "no change".
import type { NewBacktest } from '../../domain/backtest.js';
import type { ToolSpec } from '../../domain/definition.js';
import { knownNames } from '../../domain/text.js';
import { type Config, hashOf } from '../../kernel/index.js';

/** Stands for where an HTTP tool's calls go and what is added to them, which a candidate does not send. */
export function hashOfRequest(source: ToolSpec['source']): string | undefined {
  return source.type === 'http' ? hashOf({ url: source.url, bind: source.bind }) : undefined;
}

/** `config` has the candidate laid over `deployed`. */
export function warningsOf(
  { candidate, ignore, play_out }: NewBacktest,
  { config, deployed }: { config: Config; deployed: Config },
): string[] {
  const moved = Object.entries(candidate?.tools ?? {}).flatMap(([name, { request_hash }]) => {
    const known = deployed.tools.specs.get(name);
    return known && request_hash && request_hash !== hashOfRequest(known.source) ? name : [];
  });
  return [
    moved.length > 0 &&
      `These tools have another url or bind in the candidate, which cannot be tried: ${moved.join(', ')}.`,
    ...ignore.map((path) => describeUnknown(config, path)),
    play_out &&
      'A run in which a verdict changes is played out by the model, and the estimate leaves that out.',
  ].filter((warning) => warning !== false);
}

function describeUnknown({ tools }: Config, path: string): string | false {
  const [tool = '', argument] = path.split('.');
  if (!tools.mayHave(tool)) return `"${path}" is to be ignored, but there is no such tool.`;
  const known = Object.keys(tools.specs.get(tool)?.parameters.properties ?? {});
  const isUnknown = argument !== undefined && known.length > 0 && !known.includes(argument);
  return isUnknown && `"${path}" is to be ignored, but the tool has no such argument ${knownNames(known)}.`;
}
