import base from '../../jest.config.js';

export default {
  ...base,
  rootDir: '../..',
  roots: ['<rootDir>/test/live'],
  testTimeout: 900_000,
  maxWorkers: 1,
};
