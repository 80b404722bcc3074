import { Module } from '@nestjs/common';
import { PerdureModule } from 'perdure/nestjs';
import { Orders } from './orders';
import { SupportController, SupportTools, agents } from './support';

@Module({
  imports: [PerdureModule.forRoot({ agents, secret: process.env.SHOP_SECRET })],
  controllers: [SupportController],
  providers: [Orders, SupportTools],
})
export class AppModule {}
