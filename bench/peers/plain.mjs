import { callModel, callTool, serve } from './calls.mjs';
import { loop } from './loop.mjs';

serve((first) => loop(first, { callModel, callTool }));
