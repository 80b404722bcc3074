import { z } from 'zod';

export const Typed = z.looseObject({ type: z.string() });

export const Count = z.int().min(0);
