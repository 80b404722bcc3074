/** How many files a run lists as its artifacts, and a task as its attachments. */
export const MAX_LISTED_FILES = 100;
