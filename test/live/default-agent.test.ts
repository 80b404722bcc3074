// The README's commands with a real local model. The config says only where its server listens.
import { expect, test } from '@jest/globals';
import { piped } from '../support/command.js';
import { useCleanup } from '../support/hooks.js';
import { describeWithSandbox } from '../support/needs.js';
import { Service } from '../support/service.js';
import { startLlama } from './llama.js';

const TASK = 'Run this Python code: print(2**100)';
/** The default agent's prompt has about 1,700 tokens, which two cores take minutes to read. */
const LIMIT_MS = 40 * 60_000;

const defer = useCleanup();

describeWithSandbox('the default agent, with all its tools', () => {
  test(
    'runs code in the sandbox and answers from its output',
    async () => {
      const llama = await startLlama({ contextTokens: 8192 });
      defer(() => llama.stop());
      const service = new Service(defer, {
        providers: { llamacpp: { type: 'llamacpp', base_url: llama.baseUrl } },
      });
      await service.start('--model', `llamacpp/${llama.model}`);

      const { code, stdout, stderr } = await piped(service, ['run', TASK, '--max-usd', '0.50']);
      process.stderr.write(stderr + stdout);
      expect(code).toBe(0);
      expect(stdout.replaceAll(',', '')).toContain(String(2n ** 100n));
      const [run] = (await service.get('/v1/runs')).data;
      expect(await service.steps(run)).toContainEqual(
        expect.objectContaining({ tool: 'python', status: 'completed' }),
      );
    },
    LIMIT_MS,
  );
});
