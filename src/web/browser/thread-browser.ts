import type { Page } from 'playwright-core';
import type { Network } from '../../domain/environment.js';
import { cutMiddle } from '../../domain/text.js';
import { Egress } from '../../net/egress.js';
import type { Resident } from '../../workspace/checkout.js';
import { type Chromium, launch } from './launch.js';
import { redactor } from '../../domain/redaction.js';

const ACTION_LIMIT_MS = 30_000;
const MAX_TABS = 8;
const MAX_NOTES = 10;

/** One thread's Chromium. Actions apply to its newest tab, so a link that opens one is followed. */
export class ThreadBrowser implements Resident {
  /** That of the call in hand, for an outline that is about to be cut into pages. */
  redact = redactor([]);
  readonly what = 'the browser, with its open page and its cookies';
  readonly #crashed = new WeakSet<Page>();
  #closing: Promise<void> | undefined;

  private constructor(
    readonly network: Network,
    private readonly chromium: Chromium,
    private readonly notes: Set<string>,
  ) {
    const { context } = chromium;
    context.setDefaultTimeout(ACTION_LIMIT_MS);
    context.on('close', () => inBackground(this.close()));
    context.on('page', (page) => {
      page.on('crash', () => this.#crashed.add(page));
      page.on('download', () => note(notes, 'A download was refused: the browser saves no files.'));
      for (const oldest of context.pages().slice(0, -MAX_TABS)) inBackground(oldest.close());
    });
    // To dismiss "Are you sure?" would undo the click that was asked for.
    context.on('dialog', (dialog) => {
      note(notes, `A dialog was accepted: ${dialog.message()}`);
      inBackground(dialog.accept());
    });
  }

  static async start(executablePath: string, network: Network): Promise<ThreadBrowser> {
    const notes = new Set<string>();
    const chromium = await launch(executablePath, Egress.toTheWeb(network), (reason) =>
      note(notes, `Refused: ${reason}`),
    );
    return new ThreadBrowser(network, chromium, notes);
  }

  get page(): Page | undefined {
    const newest = this.chromium.context.pages().at(-1);
    return newest && this.isAlive() && !this.#crashed.has(newest) ? newest : undefined;
  }

  /** Cookies are kept. The old tabs are not, since one may be hung. */
  async freshPage(): Promise<Page> {
    const earlier = this.chromium.context.pages();
    const page = await this.chromium.context.newPage();
    await Promise.all(earlier.map((tab) => tab.close()));
    this.notes.clear();
    return page;
  }

  /** What has happened out of the model's sight since it was last told. */
  takeNotes(): string[] {
    const taken = [...this.notes];
    this.notes.clear();
    return taken;
  }

  isAlive(): boolean {
    return !this.#closing && this.chromium.isRunning();
  }

  close(): Promise<void> {
    return (this.#closing ??= this.chromium.close());
  }
}

function note(notes: Set<string>, text: string): void {
  if (notes.size < MAX_NOTES) notes.add(cutMiddle(text, 400));
}

/** For tidying that fails only if its subject has already gone. */
export function inBackground(work: Promise<unknown>): void {
  work.catch(() => undefined);
}
