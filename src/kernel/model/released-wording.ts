// Reads what was stated out of the text that version 0.1 froze and recorded. Later versions keep it as structure,
// so this file describes that one version, and must not follow changes to today's wording.
import { createHash } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import type { JsonObject } from '../../domain/json.js';
import type { ToolGraph } from '../../domain/policy/graph.js';
import type { OfferedTool } from '../../domain/prompt.js';
import {
  DEFAULT_INSTRUCTIONS_MARK,
  type InstructionParts,
  type StatedSkills,
  type StatedTool,
} from '../../domain/stated.js';

/** No tool of an operator's could have one of these names. */
const BUILT_IN_TOOLS = new Set(
  `ask_human browser delegate edit_file forget git_clone git_commit git_push install_skill list_files load_skill
  notebook python read_file read_process read_result recall remember run_tests search_files shell start_process
  stop_process thread_state web_fetch web_search write_file`.split(/\s+/),
);
const CATALOGUE_TOOL =
  /^(Find further tools, with their parameters, among those of: .*|Call a tool that search_tools has found)\.$/;
const AGENT_TOOL = /^Give a task to the agent "[^"]+"\.$/;
const TASK_ARGUMENT = {
  task: {
    type: 'string',
    pattern: '\\S',
    description: 'All that it needs to know, as it sees none of this conversation',
  },
};

const DEFAULT_INSTRUCTIONS =
  'You work on your own, and nobody is watching. Use your tools to finish the task, then give the result ' +
  'as your final message. Say plainly what you could not do.';

/** Digests of each built-in skill's description and body. An operator's skill may have the same name. */
const BUILT_IN_SKILLS = new Map([
  ['code-change', ['f0109f6a1218bd75', '59584d9e7d6c907c']],
  ['data-analysis', ['c915605dbeafac0d', '24c32aa135abb004']],
  ['perdure-manual', ['e8d1161f78094e50', '1dc7b07ba80b63a3']],
  ['web-research', ['394001afe40f298a', '3792b53fd139db57']],
  ['writing-skills', ['0517c9e4c406bbbf', 'c8096c27ab2d86e3']],
]);

/** Matches whole paragraphs, with the blank line before them. */
const paragraphs = (pattern: RegExp, flags = '') => new RegExp(`\n\n${pattern.source}(?=\n\n|$)`, flags);

const OUTPUT = paragraphs(
  /Your final message must be JSON that fits this JSON Schema, and nothing else:\n(\{[^\n]*\})$/,
);
const GRAPH = paragraphs(/Some tools must be used in order\. First: ([^\n]+?)\.((?: After [^\n]+\.)+)/);
const OFFER = paragraphs(
  /Skills are instructions for kinds of task\. If one fits yours, call load_skill before you start\.(?: There are too many to list: search with its `query`\.|((?:\n- [^\n]+)+))/,
);
const SKILL = paragraphs(/<skill name="([^"\n]+)">\n([^]*?)\n<\/skill>/, 'g');
const SKILL_NOTES =
  /\n(?=\nIt needs: |\nIts files: )(?:\nIt needs: (.+))?(?:\nIts files: (.+?)(?:, and \d+ more)?(?:\nCommands find them in .+)?(?:\nTo read one, .+)?)?$/;

/** `isPreloaded` tells a skill from a block like one that the operator wrote into the instructions. */
export function readReleasedInstructions(
  instructions: string,
  isPreloaded: (name: string) => boolean,
): InstructionParts & { output_schema?: JsonObject } {
  const preloaded: StatedSkills['preloaded'] = [];
  let rest = `\n\n${instructions}`.replace(SKILL, (whole, name: string, text: string) => {
    if (!isPreloaded(name)) return whole;
    const [, compatibility, files] = SKILL_NOTES.exec(text) ?? [];
    preloaded.push({ name, body: text.replace(SKILL_NOTES, ''), compatibility, files: files?.split(', ') });
    return '';
  });
  const take = (pattern: RegExp) => {
    const found = pattern.exec(rest);
    rest = rest.replace(pattern, '');
    return found;
  };
  // The sentence on the output comes last once the skills are gone.
  const [offer, output, graph] = [take(OFFER), take(OUTPUT), take(GRAPH)];
  const offered = offer ? readOffer(offer[1]) : [];
  return {
    instructions: rest.slice(2),
    tool_graph: graph ? readGraph(graph[1] ?? '', graph[2] ?? '') : undefined,
    skills: offer || preloaded.length > 0 ? { preloaded, offered } : undefined,
    output_schema: output ? readSchema(output[1] ?? '') : undefined,
  };
}

function readOffer(list: string | undefined): StatedSkills['offered'] {
  if (list === undefined) return null;
  return [...list.matchAll(/\n- (.+?): (.*)/g)].map(([, name = '', description]) => ({ name, description }));
}

function readGraph(start: string, rules: string): ToolGraph {
  const next = [...rules.matchAll(/ After (\S+) succeeds: (.+?)\.(?= After |$)/g)].map(
    ([, name = '', list = '']) => [name, list === 'none of these' ? [] : list.split(', ')] as const,
  );
  return { start: start.split(', '), next: Object.fromEntries(next) };
}

function readSchema(text: string): JsonObject {
  try {
    return JSON.parse(text) as JsonObject;
  } catch {
    // Redaction can leave text that is not JSON.
    return { unreadable: text };
  }
}

/** Whether that version had this tool as one of its own. */
export function wasBuiltIn({ name, description }: OfferedTool): boolean {
  return BUILT_IN_TOOLS.has(name) || CATALOGUE_TOOL.test(description);
}

export function readReleasedTool(tool: OfferedTool): StatedTool {
  const { name, description, parameters } = tool;
  if (wasBuiltIn(tool)) return { name };
  return {
    name,
    description: (!AGENT_TOOL.test(description) && description) || undefined,
    parameters: isDeepStrictEqual(parameters.properties, TASK_ARGUMENT) ? undefined : parameters,
  };
}

/**
 * Leaves out that version's default instructions and built-in skills. Its text does not show whether an operator
 * had copied them, so this is applied to what every version states, and a copy then compares equal with itself.
 */
export function withoutReleasedText<Parts extends InstructionParts>(parts: Parts): Parts {
  const { instructions, skills } = parts;
  const isBuiltIn = (name: string, text = '') =>
    BUILT_IN_SKILLS.get(name)?.includes(createHash('sha256').update(text).digest('hex').slice(0, 16));
  return {
    ...parts,
    instructions: instructions.replace(DEFAULT_INSTRUCTIONS, DEFAULT_INSTRUCTIONS_MARK),
    skills: skills && {
      preloaded: skills.preloaded.map((each) =>
        isBuiltIn(each.name, each.body) ? { name: each.name } : each,
      ),
      offered:
        skills.offered?.map((each) =>
          isBuiltIn(each.name, each.description) ? { name: each.name } : each,
        ) ?? null,
    },
  };
}
