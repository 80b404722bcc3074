import type { Page } from 'playwright-core';
import type { useBrowser } from './browser.js';
import { API_KEY, type Service } from './service.js';

export const button = (page: Page, name: string) => page.getByRole('button', { name, exact: true });
export const link = (page: Page, name: string | RegExp) => page.getByRole('link', { name }).first();
export const sees = (page: Page, text: string | RegExp) => page.getByText(text).first().waitFor();
export const untilSteady = (page: Page) =>
  page.locator('.approval [aria-disabled=true]').first().waitFor({ state: 'detached' });

/** Returns a function that opens a page of the console in a new session. */
export function signingIn(service: Service, open: ReturnType<typeof useBrowser>) {
  return async (route: string, options?: object, key = API_KEY): Promise<Page> => {
    const { token } = await service.post('/v1/session', undefined, { authorization: `Bearer ${key}` });
    const origins = [{ origin: service.url, localStorage: [{ name: 'perdure.session', value: token }] }];
    return open(`${service.url}/#${route}`, { storageState: { cookies: [], origins }, ...options });
  };
}

/** The service gets the page's next POST to this route, and the page gets no reply, or a proxy's `status`. */
export async function loseReply(page: Page, route: string, status?: number): Promise<void> {
  let isLost = false;
  await page.route(`**/${route}`, async (each) => {
    if (isLost || each.request().method() !== 'POST') return each.continue();
    isLost = true;
    await each.fetch();
    await (status ? each.fulfill({ status }) : each.abort());
  });
}
