import { DBOS } from '@dbos-inc/dbos-sdk';
import { DATABASE_URL, callModel, callTool, serve } from './calls.mjs';
import { loop } from './loop.mjs';

const asStep = (call) => (input) => DBOS.runStep(() => call(input), { name: call.name });
const agent = DBOS.registerWorkflow(
  (first) => loop(first, { callModel: asStep(callModel), callTool: asStep(callTool) }),
  { name: 'agent' },
);

DBOS.setConfig({ name: 'bench', systemDatabaseUrl: DATABASE_URL, logLevel: 'error' });
await DBOS.launch();
serve(agent);
