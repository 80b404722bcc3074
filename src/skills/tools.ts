import type { BuiltIn } from '../tools/built-in.js';

export const SKILL_TOOLS: BuiltIn[] = [];
