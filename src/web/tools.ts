import type { BuiltIn } from '../tools/built-in.js';
import { browser } from './browser/tool.js';
import { webFetch } from './fetch/tool.js';
import { webSearch } from './search/tool.js';

export const WEB_TOOLS: BuiltIn[] = [webFetch, webSearch, browser];
