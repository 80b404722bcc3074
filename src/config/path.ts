import { existsSync } from 'node:fs';

export const DEFAULT_PATHS = ['perdure.yaml', 'perdure.yml'];

export const defaultConfigPath = () => DEFAULT_PATHS.find((name) => existsSync(name));
