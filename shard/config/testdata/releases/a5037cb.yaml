driver: mysql
home: &shop root@tcp(${SHOP_ADDRESS})/${SHOP_DATABASE}
shards:
  - {name: db0, dsn: *shop, suffix: _0}
  - {name: db1, dsn: *shop, suffix: _1}
stores:
  sql: *shop
tables:
  - {name: orders, key: user_id, numbers: [id, no]}
  - {name: items, numbers: [id], parents: [order_id]}
