// What the service itself says within a streamed reply. Front ends send it back with the next message.

const MARK = '> [Perdure] ';

export function aside(line: string): string {
  return `${MARK}${line.replace(/\s+/g, ' ')}\n\n`;
}

export function withoutAsides(text: string): string {
  return text
    .split('\n\n')
    .filter((paragraph) => !paragraph.startsWith(MARK))
    .join('\n\n');
}
