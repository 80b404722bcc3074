import { Module } from '@nestjs/common';
import { PerdureModule } from 'perdure/nestjs';
import { Orders } from './orders';
import { SupportController, SupportTools, agents } from './support';

@Module({
  imports: [
    PerdureModule.forRoot({ agents, key: process.env.PERDURE_API_KEY, secret: process.env.SHOP_SECRET }),
  ],
  controllers: [SupportController],
  providers: [Orders, SupportTools],
})
export class AppModule {}
