# yaml-language-server: $schema=../../perdure.schema.json
secrets:
  shop: { env: SHOP_SECRET }
apps:
  shop: { url: 'http://127.0.0.1:3000/perdure', secret: shop }
