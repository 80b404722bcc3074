import type { BuiltIn } from '../tools/built-in.js';

export const MEMORY_TOOLS: BuiltIn[] = [];
