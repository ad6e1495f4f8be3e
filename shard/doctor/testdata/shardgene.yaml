driver: sqlite
home: missing-home.db
shards:
  - {name: db0, dsn: missing-0.db}
