import { addAbortListener } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { type BuiltInCall, defineBuiltIn } from '../../tools/built-in.js';
import { webUrl } from '../web-url.js';
import { NO_PAGE, click, open, read, screenshot, type } from './actions.js';
import { describeMissing, findChromium } from './find-chromium.js';
import { ThreadBrowser, inBackground } from './thread-browser.js';
import { describeTarget } from './target.js';
import { concernAbout } from '../known-urls.js';

const RESIDENT = 'browser';

const Arguments = z.strictObject({
  action: z.enum(['open', 'read', 'click', 'type', 'screenshot']),
  url: z.string().optional().describe('For open: an http or https address'),
  ref: z
    .string()
    .regex(/^(f\d+)?e\d+$/, 'expected a ref from the page’s outline, such as "e12"')
    .optional()
    .describe('For click and type: the element’s ref in the latest outline, such as "e12"'),
  text: z
    .string()
    .optional()
    .describe('For type: replaces what the field holds, or names an option of a drop-down list'),
  submit: z.boolean().default(false).describe('For type: press Enter afterwards'),
  page: z.int().min(1).default(1).describe('For read: which page of a long outline'),
});
type Arguments = z.infer<typeof Arguments>;

export const browser = defineBuiltIn({
  name: 'browser',
  description:
    'Use a web browser, for pages that need scripts, forms or a login. open, read, click and type return an outline of the page, in which each element has a [ref=…] to click or type into. screenshot saves a PNG in the workspace. The page and its cookies stay between calls.',
  parameters: Arguments,
  effect: 'external',
  effect_by_action: { open: 'read', read: 'read', screenshot: 'workspace' },
  workspace: 'reads',
  timeout: '3m',
  lacks: (settings) => (findChromium(settings) ? undefined : describeMissing(settings)),
  async concern({ action, url, ref }, caller) {
    if (action === 'open') return url && concernAbout(url, caller);
    return ref && (action === 'click' || action === 'type') ? describeTarget(ref, caller) : undefined;
  },
  async run(args, call) {
    const perform = plan(args, call);
    const current = (await lodged(call)) ?? (args.action === 'open' ? await start(call) : undefined);
    if (!current) throw new Error(NO_PAGE);
    current.redact = call.redact;
    // Nothing else ends a call into a page that has hung.
    const listener = addAbortListener(call.signal, () => inBackground(current.close()));
    try {
      call.signal.throwIfAborted();
      return await perform(current);
    } finally {
      listener[Symbol.dispose]();
    }
  },
});

/** Checks the arguments before a browser is started for them. */
function plan(args: Arguments, call: BuiltInCall): (current: ThreadBrowser) => Promise<string> {
  const needed = (name: 'url' | 'ref' | 'text') => {
    const value = args[name];
    if (value === undefined) throw new Error(`The action "${args.action}" needs ${name}.`);
    return value;
  };
  switch (args.action) {
    case 'open': {
      const url = webUrl(needed('url'));
      return (current) => open(current, url);
    }
    case 'read':
      return (current) => read(current, args.page);
    case 'click':
      return (current) => click(current, needed('ref'));
    case 'type':
      return (current) => type(current, needed('ref'), needed('text'), args.submit);
    case 'screenshot':
      return async (current) => {
        // Step numbers start again in each run of a thread.
        const path = `screenshots/${call.runId.slice(-8)}-${call.step}.png`;
        const png = await screenshot(current);
        await call.workspace.writeFile(path, png);
        call.showImage(png);
        return `Saved ${path}`;
      };
  }
}

/** A browser that was started under other network settings must not go on. */
async function lodged({ workspace, environment }: BuiltInCall): Promise<ThreadBrowser | undefined> {
  const found = workspace.residents().get(RESIDENT);
  if (found instanceof ThreadBrowser && isDeepStrictEqual(found.network, environment.network)) return found;
  await workspace.lodge(RESIDENT, undefined);
  return undefined;
}

async function start({ settings, environment, workspace }: BuiltInCall): Promise<ThreadBrowser> {
  const executablePath = findChromium(settings);
  if (!executablePath) throw new Error(describeMissing(settings));
  const started = await ThreadBrowser.start(executablePath, environment.network);
  await workspace.lodge(RESIDENT, started);
  return started;
}
