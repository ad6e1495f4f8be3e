driver: mysql
atomic_commit: true
home: &shop root@tcp(${SHOP_ADDRESS})/${SHOP_DATABASE}
shards:
  - {name: db0, dsn: *shop, suffix: _0}
  - {name: db1, dsn: *shop, suffix: _1}
stores:
  sql: *shop
tables:
  - {name: orders, key: user_id, numbers: [id, no], lookups: [ref], formats: {no: {prefix: SO, check_digit: true}}}
  - {name: items, numbers: [id], parents: [order_id]}
