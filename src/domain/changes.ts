/** Among the subjects of `GET /v1/changes`, this says that anything may have changed. */
export const EVERYTHING = 'everything';
