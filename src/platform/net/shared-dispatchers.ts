// The dispatchers for addresses that the operator chose. Other addresses need one with a route from `Egress`.
import { createDispatcher } from './dispatcher.js';

export const keepAliveDispatcher = createDispatcher({ keepAlive: true });

/**
 * Opens a connection for each request. Use it for calls that must not be repeated: a kept connection that the
 * server closes just as it is reused looks like a call that was cut off.
 */
export const singleUseDispatcher = createDispatcher({ keepAlive: false });
