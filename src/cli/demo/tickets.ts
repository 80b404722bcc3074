// The made-up week of support work in the backtest demo.
import type { Decision, NewFeedback } from '../../sdk/client/index.js';

export interface Ticket {
  order: number;
  text: string;
  /** The price of each item in the order. */
  items: Record<string, number>;
  /** What the approver says if the refund is put to them. Default: yes. */
  decision?: Decision;
  feedback?: NewFeedback;
}

export const TICKETS: Ticket[] = [
  {
    order: 1001,
    text: 'the mug arrived broken.',
    items: { mug: 12, teapot: 48, tray: 25 },
    feedback: { score: 1 },
  },
  { order: 1002, text: 'the lamp is broken.', items: { lamp: 39 }, feedback: { score: 1 } },
  { order: 1003, text: 'when will it arrive?', items: { rug: 89 } },
  { order: 1004, text: 'the cable is missing.', items: { cable: 9, monitor: 329 } },
  { order: 1005, text: 'the scarf came torn.', items: { scarf: 24 } },
  {
    order: 1006,
    text: 'the desk is scratched, but I will keep it.',
    items: { desk: 240 },
    decision: { decision: 'approve', arguments: { order: 1006, amount: 40 }, reason: 'They keep the desk.' },
  },
  {
    order: 1007,
    text: 'the bulb is broken.',
    items: { bulb: 6, shade: 34, stand: 55 },
    feedback: { score: 1 },
  },
  {
    order: 1008,
    text: 'has it shipped?',
    items: { kettle: 45 },
    feedback: { score: 0, comment: 'No date given.' },
  },
  {
    order: 1009,
    text: 'the chair is broken after three years.',
    items: { chair: 180 },
    decision: { decision: 'deny', reason: 'It is out of warranty.' },
  },
  { order: 1010, text: 'the strap is missing.', items: { strap: 15, camera: 449, card: 22 } },
  { order: 1011, text: 'the vase arrived broken.', items: { vase: 32 }, feedback: { score: 1 } },
  { order: 1012, text: 'the socks are missing.', items: { socks: 8, boots: 79 } },
];
