-- A cluster as release 34c3d6d has stored it, dumped by mysqldump. It must never be regenerated.
CREATE TABLE `id_segment` (
  `biz_tag` varchar(128) COLLATE utf8mb4_bin NOT NULL,
  `max_id` bigint NOT NULL,
  `step` int NOT NULL,
  PRIMARY KEY (`biz_tag`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `id_segment` VALUES ('shardgene/default',2088012370202624,1),('urls',100000,100000);
CREATE TABLE `items_0` (
  `id` bigint NOT NULL,
  `order_id` bigint DEFAULT NULL,
  PRIMARY KEY (`id`),
  KEY `idx_items_order_id` (`order_id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
INSERT INTO `items_0` VALUES (2138124667889524736,2138124667885330432);
CREATE TABLE `items_1` (
  `id` bigint NOT NULL,
  `order_id` bigint DEFAULT NULL,
  PRIMARY KEY (`id`),
  KEY `idx_items_order_id` (`order_id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
INSERT INTO `items_1` VALUES (2138124667881132032,2138124667876937728);
CREATE TABLE `orders_0` (
  `id` bigint NOT NULL,
  `user_id` bigint DEFAULT NULL,
  `no` varchar(32) DEFAULT NULL,
  `ref` varchar(20) DEFAULT NULL,
  PRIMARY KEY (`id`),
  KEY `idx_orders_user_id` (`user_id`),
  KEY `idx_orders_no` (`no`),
  KEY `idx_orders_ref` (`ref`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
INSERT INTO `orders_0` VALUES (2138124667885330432,2,'SO21381246678853304335','ref2');
CREATE TABLE `orders_1` (
  `id` bigint NOT NULL,
  `user_id` bigint DEFAULT NULL,
  `no` varchar(32) DEFAULT NULL,
  `ref` varchar(20) DEFAULT NULL,
  PRIMARY KEY (`id`),
  KEY `idx_orders_user_id` (`user_id`),
  KEY `idx_orders_no` (`no`),
  KEY `idx_orders_ref` (`ref`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
INSERT INTO `orders_1` VALUES (2138124667876937728,1,'SO21381246678769377290','ref1');
CREATE TABLE `shardgene_database` (
  `format` int NOT NULL,
  `token` varchar(64) COLLATE ascii_bin NOT NULL,
  PRIMARY KEY (`format`)
) ENGINE=InnoDB DEFAULT CHARSET=ascii COLLATE=ascii_bin;
INSERT INTO `shardgene_database` VALUES (1,'UKVXS72VI5DQ5LV7PZAES6XHLG');
CREATE TABLE `shardgene_decisions` (
  `id` varchar(64) COLLATE ascii_bin NOT NULL,
  `branches` text COLLATE ascii_bin NOT NULL,
  `connection_id` bigint unsigned NOT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=ascii COLLATE=ascii_bin;
CREATE TABLE `shardgene_genes` (
  `shard` varchar(64) COLLATE utf8mb4_bin NOT NULL,
  `gene` int NOT NULL,
  `owner` varchar(64) COLLATE utf8mb4_bin NOT NULL,
  `state` varchar(16) COLLATE utf8mb4_bin NOT NULL DEFAULT '',
  `peer` varchar(64) COLLATE utf8mb4_bin NOT NULL DEFAULT '',
  `move` varchar(32) COLLATE utf8mb4_bin NOT NULL DEFAULT '',
  `gave` int NOT NULL DEFAULT '0',
  `version` bigint NOT NULL DEFAULT '0',
  PRIMARY KEY (`shard`,`gene`),
  KEY `shardgene_genes_by_version` (`version`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `shardgene_genes` VALUES ('db0',0,'db0','','','',0,0),('db0',1,'db1','','','',0,0),('db0',2,'db0','','','',0,0),('db0',3,'db1','','','',0,0),('db0',4,'db0','','','',0,0),('db0',5,'db1','','','',0,0),('db0',6,'db0','','','',0,0),('db0',7,'db1','','','',0,0),('db0',8,'db0','','','',0,0),('db0',9,'db1','','','',0,0),('db0',10,'db0','','','',0,0),('db0',11,'db1','','','',0,0),('db0',12,'db0','','','',0,0),('db0',13,'db1','','','',0,0),('db0',14,'db0','','','',0,0),('db0',15,'db1','','','',0,0),('db1',0,'db0','','','',0,0),('db1',1,'db1','','','',0,0),('db1',2,'db0','','','',0,0),('db1',3,'db1','','','',0,0),('db1',4,'db0','','','',0,0),('db1',5,'db1','','','',0,0),('db1',6,'db0','','','',0,0),('db1',7,'db1','','','',0,0),('db1',8,'db0','','','',0,0),('db1',9,'db1','','','',0,0),('db1',10,'db0','','','',0,0),('db1',11,'db1','','','',0,0),('db1',12,'db0','','','',0,0),('db1',13,'db1','','','',0,0),('db1',14,'db0','','','',0,0),('db1',15,'db1','','','',0,0);
CREATE TABLE `shardgene_leases` (
  `space` varchar(64) COLLATE utf8mb4_bin NOT NULL,
  `machine` bigint NOT NULL,
  `owner` varchar(64) COLLATE utf8mb4_bin NOT NULL,
  `reserved_until` bigint NOT NULL,
  `version` bigint NOT NULL,
  PRIMARY KEY (`space`,`machine`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `shardgene_leases` VALUES ('default',14,'',1798603619918,2);
CREATE TABLE `shardgene_lookup_orders_ref_a489d697` (
  `value` varchar(764) CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_ai_ci NOT NULL,
  `gene` int NOT NULL,
  `token` bigint NOT NULL,
  PRIMARY KEY (`value`,`gene`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `shardgene_lookup_orders_ref_a489d697` VALUES ('ref1',1,3276323405455522209),('ref2',2,2324514724601439569);
CREATE TABLE `shardgene_lookup_orders_ref_a489d697_at` (
  `gene` int NOT NULL,
  `value` varchar(764) CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_ai_ci DEFAULT NULL,
  `done` int NOT NULL,
  PRIMARY KEY (`gene`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `shardgene_lookup_orders_ref_a489d697_at` VALUES (0,NULL,1),(1,NULL,1),(2,NULL,1),(3,NULL,1),(4,NULL,1),(5,NULL,1),(6,NULL,1),(7,NULL,1),(8,NULL,1),(9,NULL,1),(10,NULL,1),(11,NULL,1),(12,NULL,1),(13,NULL,1),(14,NULL,1),(15,NULL,1);
CREATE TABLE `shardgene_lookups` (
  `table_name` varchar(64) COLLATE utf8mb4_bin NOT NULL,
  `column_name` varchar(64) COLLATE utf8mb4_bin NOT NULL,
  `value_type` varchar(128) COLLATE utf8mb4_bin NOT NULL,
  `is_unique` int NOT NULL,
  `state` varchar(16) COLLATE utf8mb4_bin NOT NULL,
  `old_below` bigint NOT NULL,
  PRIMARY KEY (`table_name`,`column_name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `shardgene_lookups` VALUES ('orders','ref','VARCHAR(764) COLLATE utf8mb4_0900_ai_ci',0,'ready',0);
CREATE TABLE `shardgene_records` (
  `name` varchar(191) COLLATE utf8mb4_bin NOT NULL,
  `value` text COLLATE utf8mb4_bin NOT NULL,
  PRIMARY KEY (`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `shardgene_records` VALUES ('fallback/default','QIILLWJAKNRHFGVJABTRE6O6I5'),('id','QIILLWJAKNRHFGVJABTRE6O6I5'),('layout/default','v1 time=41 datacenter=0 machine=6 gene=4 sequence=12 tag=0 epoch=1288834974657 gene_last=false hash_keys=false'),('stripes/counters','QIILLWJAKNRHFGVJABTRE6O6I5'),('stripes/counters/ready','QIILLWJAKNRHFGVJABTRE6O6I5'),('stripes/fallback/default','QIILLWJAKNRHFGVJABTRE6O6I5'),('stripes/fallback/default/ready','QIILLWJAKNRHFGVJABTRE6O6I5');
CREATE TABLE `shardgene_shards` (
  `name` varchar(64) COLLATE utf8mb4_bin NOT NULL,
  `format` int NOT NULL,
  `seed` varchar(64) COLLATE utf8mb4_bin NOT NULL,
  `layout` varchar(255) COLLATE utf8mb4_bin NOT NULL,
  `suffix` varchar(64) COLLATE utf8mb4_bin NOT NULL,
  `ready` int NOT NULL,
  `trust_ms` int NOT NULL,
  `old_below` bigint NOT NULL DEFAULT '0',
  PRIMARY KEY (`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `shardgene_shards` VALUES ('db0',8,'WKIUBWCOPD64AJ74VAFNEPUU2N-f3d0e4b27348d211','v1 time=41 datacenter=0 machine=6 gene=4 sequence=12 tag=0 epoch=1288834974657 gene_last=false hash_keys=false','_0',1,15000,0),('db1',8,'WKIUBWCOPD64AJ74VAFNEPUU2N-f3d0e4b27348d211','v1 time=41 datacenter=0 machine=6 gene=4 sequence=12 tag=0 epoch=1288834974657 gene_last=false hash_keys=false','_1',1,15000,0);
CREATE TABLE `shardgene_skips` (
  `source` varchar(16) COLLATE utf8mb4_bin NOT NULL,
  `biz_tag` varchar(128) COLLATE utf8mb4_bin NOT NULL,
  `failovers` bigint NOT NULL,
  PRIMARY KEY (`source`,`biz_tag`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE `shardgene_store` (
  `id` int NOT NULL,
  `format` int NOT NULL,
  `server` varchar(64) COLLATE utf8mb4_bin NOT NULL,
  `failovers` bigint NOT NULL,
  `failover_at` bigint NOT NULL,
  `longest_window` bigint NOT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `shardgene_store` VALUES (1,1,'da435462-0403-11f2-8664-02fc00000001',0,0,60000);
CREATE TABLE `shardgene_tables` (
  `shard` varchar(64) COLLATE utf8mb4_bin NOT NULL,
  `name` varchar(64) COLLATE utf8mb4_bin NOT NULL,
  `definition` text COLLATE utf8mb4_bin NOT NULL,
  PRIMARY KEY (`shard`,`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `shardgene_tables` VALUES ('db0','items','key= numbers=id parents=order_id'),('db0','orders','key=user_id numbers=id,no parents=; no: v1 prefix=SO dated=false zone_minutes=0 check_digit=true'),('db1','items','key= numbers=id parents=order_id'),('db1','orders','key=user_id numbers=id,no parents=; no: v1 prefix=SO dated=false zone_minutes=0 check_digit=true');
