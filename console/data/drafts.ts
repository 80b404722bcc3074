// What has been typed and not sent outlasts its page. It is kept for the tab, until the user signs out.
import { useState } from 'react';

const signOuts = new BroadcastChannel('perdure.sign-out');
signOuts.onmessage = () => sessionStorage.clear();

/** In every tab, since signing out ends the session in all of them. */
export function forgetDrafts(): void {
  sessionStorage.clear();
  signOuts.postMessage(null);
}

export function useDraft(name: string) {
  const key = `perdure.draft.${name}`;
  const [text, setText] = useState(() => sessionStorage.getItem(key) ?? '');
  function write(next: string): void {
    setText(next);
    try {
      sessionStorage.setItem(key, next);
    } catch {
      // A text too long for the browser to keep is still in the field.
      sessionStorage.removeItem(key);
    }
  }
  /** Leaves whatever was typed while `sent` was on its way. */
  function dropSent(sent: string): void {
    const latest = sessionStorage.getItem(key) ?? sent;
    write(latest.startsWith(sent) ? latest.slice(sent.length).trimStart() : latest);
  }
  return { text, write, dropSent };
}

/** A draft that is more than a text. Setting nothing forgets it. */
export function useKept<T extends object>(name: string): [T | undefined, (next?: T) => void] {
  const { text, write } = useDraft(name);
  return [text ? (JSON.parse(text) as T) : undefined, (next) => write(next ? JSON.stringify(next) : '')];
}
