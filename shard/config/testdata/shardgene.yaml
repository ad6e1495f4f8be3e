driver: mysql
layout: {gene_bits: 6, hash_keys: true, epoch: 2024-01-01}
home: shop:${SHOP_PASSWORD}@tcp(127.0.0.1:3306)/shop
shards:
  - name: db0
    dsn: shop:${SHOP_PASSWORD}@tcp(127.0.0.1:3306)/shop0
    pool: {max_open: 20, max_lifetime: 5m}
  - name: db1
    dsn: shop:${SHOP_PASSWORD}@tcp(127.0.0.1:3306)/shop1
    suffix: 01
tables:
  - name: orders
    key: user_id
    numbers: order_no
