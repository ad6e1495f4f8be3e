-- A store of format 1, which every later release must open. Its lease and its fallback counter lie far in the future.
CREATE TABLE shardgene_store (id INT NOT NULL PRIMARY KEY, format INT NOT NULL, server VARCHAR(64) NOT NULL, failovers BIGINT NOT NULL, failover_at BIGINT NOT NULL, longest_window BIGINT NOT NULL);
CREATE TABLE shardgene_records (name VARCHAR(191) NOT NULL PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE shardgene_leases (space VARCHAR(64) NOT NULL, machine BIGINT NOT NULL, owner VARCHAR(64) NOT NULL, reserved_until BIGINT NOT NULL, version BIGINT NOT NULL, PRIMARY KEY (space, machine));
CREATE TABLE shardgene_skips (source VARCHAR(16) NOT NULL, biz_tag VARCHAR(128) NOT NULL, failovers BIGINT NOT NULL, PRIMARY KEY (source, biz_tag));
CREATE TABLE id_segment (biz_tag VARCHAR(128) NOT NULL PRIMARY KEY, max_id BIGINT NOT NULL, step INT NOT NULL);
INSERT INTO shardgene_store VALUES (1, 1, 'sqlite', 0, 0, 60000);
INSERT INTO shardgene_records VALUES
  ('id', 'ONE'), ('stripes/counters', 'ONE'), ('stripes/counters/ready', 'ONE'),
  ('stripes/fallback/default', 'ONE'), ('stripes/fallback/default/ready', 'ONE'), ('fallback/default', 'ONE'),
  ('layout/default', 'v1 time=41 datacenter=0 machine=6 gene=4 sequence=12 tag=0 epoch=1288834974657 gene_last=false hash_keys=false');
INSERT INTO shardgene_leases VALUES ('default', 0, 'HOLDER', 3400000000000, 9);
INSERT INTO id_segment VALUES ('url', 500, 100), ('shardgene/default', 8192000000000000, 1);
