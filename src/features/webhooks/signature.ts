import { randomBytes } from 'node:crypto';
import type { Webhook } from 'standardwebhooks';

export const newSigningSecret = () => `whsec_${randomBytes(32).toString('base64')}`;

export async function signerOf(secret: string): Promise<Webhook> {
  const { Webhook } = await import('standardwebhooks');
  try {
    return new Webhook(secret);
  } catch (cause) {
    throw new Error(
      'A signing secret must be "whsec_" and then base64, as from: echo whsec_$(openssl rand -base64 32)',
      { cause },
    );
  }
}
