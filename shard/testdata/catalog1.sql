-- A catalog of format 1, which every later release must open: two shards in one database.
CREATE TABLE shardgene_shards (name VARCHAR(64) NOT NULL PRIMARY KEY, format INT NOT NULL, seed VARCHAR(64) NOT NULL, layout VARCHAR(255) NOT NULL, suffix VARCHAR(64) NOT NULL, ready INT NOT NULL, trust_ms INT NOT NULL, old_below BIGINT NOT NULL DEFAULT 0);
CREATE TABLE shardgene_genes (shard VARCHAR(64) NOT NULL, gene INT NOT NULL, owner VARCHAR(64) NOT NULL, state VARCHAR(16) NOT NULL DEFAULT '', peer VARCHAR(64) NOT NULL DEFAULT '', move VARCHAR(32) NOT NULL DEFAULT '', gave INT NOT NULL DEFAULT 0, version BIGINT NOT NULL DEFAULT 0, PRIMARY KEY (shard, gene));
CREATE TABLE shardgene_tables (shard VARCHAR(64) NOT NULL, name VARCHAR(64) NOT NULL, definition TEXT NOT NULL, PRIMARY KEY (shard, name));
INSERT INTO shardgene_shards VALUES
  ('a', 1, 'SEED', 'v1 time=41 datacenter=0 machine=9 gene=1 sequence=12 tag=0 epoch=1288834974657 gene_last=false hash_keys=false', '_a', 1, 15000, 0),
  ('b', 1, 'SEED', 'v1 time=41 datacenter=0 machine=9 gene=1 sequence=12 tag=0 epoch=1288834974657 gene_last=false hash_keys=false', '_b', 1, 15000, 0);
INSERT INTO shardgene_genes (shard, gene, owner) VALUES ('a', 0, 'b'), ('a', 1, 'a'), ('b', 0, 'b'), ('b', 1, 'a');
INSERT INTO shardgene_tables VALUES ('a', 'payments', 'key=user_id numbers=id,pay_no parents=order_no');
