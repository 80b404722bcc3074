import { Injectable } from '@nestjs/common';

/** Stands for the shop's own service, which knows nothing of agents. */
@Injectable()
export class Orders {
  readonly refunds: { customer: string; order: string }[] = [];

  refund(customer: string, order: string): string {
    this.refunds.push({ customer, order });
    return `Order ${order} was refunded.`;
  }
}
