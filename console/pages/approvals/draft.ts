import { useKept } from '../../data/drafts.js';
import type { Texts } from './arguments.js';

/** A decision that takes more than a click. */
export type Asking = 'edit' | 'deny' | 'answer' | 'done' | 'retry' | 'abandon';

export interface Draft {
  /** The form that was typed in. */
  asking?: Asking;
  /** Its one text: a reason, an answer, or all of the arguments as JSON. */
  text?: string;
  texts?: Texts;
}

/** What has been typed on a card outlasts it, since a card that scrolls out of view is no longer drawn. */
export function useCardDraft(approvalId: string): [Draft, (draft?: Draft) => void] {
  const [draft = {}, setDraft] = useKept<Draft>(approvalId);
  return [draft, setDraft];
}
