import { describe, expect, test } from '@jest/globals';
import { nextTime } from '../../../src/domain/cron.js';
import { CLOCK_CHANGES } from '../../support/clock-changes.js';

describe('the next time of a schedule', () => {
  test.each(CLOCK_CHANGES)('$title', ({ from, times, ...recurrence }) => {
    let now = from;
    const found = times.map(() => new Date((now = Number(nextTime(recurrence, now)))).toISOString());
    expect(found).toEqual(times);
  });

  test('asked within a repeated hour, it does not name a time that has had its run', () => {
    const now = Date.parse('2027-10-31T02:10+01:00');
    expect(nextTime({ cron: '30 2 * * *', time_zone: 'Europe/Berlin' }, now)).toEqual(
      new Date('2027-11-01T02:30+01:00'),
    );
  });

  test('asked just after the clocks have gone forward, it names the skipped time that is still to come', () => {
    const now = Date.parse('2027-03-28T03:10+02:00');
    expect(nextTime({ cron: '30 2 * * *', time_zone: 'Europe/Berlin' }, now)).toEqual(
      new Date('2027-03-28T03:30+02:00'),
    );
  });

  test.each(['0 9 * * 7', '0 9 * * SUN', '0 9 * * 0'])('%s is due on Sunday', (cron) => {
    expect(nextTime({ cron, time_zone: 'UTC' }, Date.parse('2027-01-04'))).toEqual(
      new Date('2027-01-10T09:00Z'),
    );
  });
});
