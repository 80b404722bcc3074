// What an operator or a caller has stated, apart from the words in which Perdure tells it to a model.
import { z } from 'zod';
import { Mode } from './environment.js';
import { JsonObject } from './json.js';
import { ToolGraph } from './policy/graph.js';

/** Stands for the instructions that Perdure gives the `default` agent, however they are worded. */
export const DEFAULT_INSTRUCTIONS_MARK = '[Perdure’s default instructions]';

/** A built-in skill has only its name. */
const StatedSkills = z.object({
  preloaded: z.array(
    z.object({
      name: z.string(),
      body: z.string().optional(),
      compatibility: z.string().optional(),
      files: z.array(z.string()).optional(),
    }),
  ),
  /** Null if there are too many for the instructions to list. */
  offered: z.array(z.object({ name: z.string(), description: z.string().optional() })).nullable(),
});
export type StatedSkills = z.infer<typeof StatedSkills>;

/** What a definition's instructions were made from, not counting its output schema. */
export const InstructionParts = z.object({
  instructions: z.string(),
  tool_graph: ToolGraph.optional(),
  skills: StatedSkills.optional(),
});
export type InstructionParts = z.infer<typeof InstructionParts>;

/** A description or a schema that is Perdure's own is left out. */
export const StatedTool = z.object({
  name: z.string(),
  description: z.string().optional(),
  parameters: JsonObject.optional(),
});
export type StatedTool = z.infer<typeof StatedTool>;

/** What a status tells a model of where its code runs. */
export const StatedEnvironment = z.object({
  mode: Mode,
  mounts: z.array(z.object({ at: z.string(), writable: z.boolean() })),
  network: z.object({ allow: z.array(z.string()), fetch_only: z.array(z.string()) }),
});
export type StatedEnvironment = z.infer<typeof StatedEnvironment>;

/** What a recording keeps of an agent, for comparing it with today's. */
export const Stated = InstructionParts.extend({
  output_schema: JsonObject.optional(),
  tools: z.array(StatedTool),
  delegates: z.array(
    z.object({ name: z.string(), description: z.string(), isRemote: z.boolean().optional() }),
  ),
  /** The shared note spaces that the memory tools offer. */
  shared_notes: z.array(z.string()),
  has_status: z.boolean(),
  /** Set only if the model is told of it. */
  environment: StatedEnvironment.optional(),
  /** Set only for a directed strategy, whose program may put these into its tasks. */
  program: z.object({ description: z.string(), options: JsonObject }).optional(),
});
export type Stated = z.infer<typeof Stated>;
