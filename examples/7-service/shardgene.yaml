driver: sqlite
home: home.db
shards:
  - {name: db0, dsn: db0.db}
  - {name: db1, dsn: db1.db}
stores:
  sql: store.db
tables:
  - {name: orders, key: user_id, numbers: [order_no]}
  - {name: items, numbers: [id], parents: [order_no]}
