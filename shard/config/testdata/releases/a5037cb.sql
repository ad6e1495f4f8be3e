-- A cluster as release a5037cb has stored it, dumped by mysqldump. It must never be regenerated.
CREATE TABLE `id_segment` (
  `biz_tag` varchar(128) COLLATE utf8mb4_bin NOT NULL,
  `max_id` bigint NOT NULL,
  `step` int NOT NULL,
  PRIMARY KEY (`biz_tag`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `id_segment` VALUES ('shardgene/default',2088012337815552,1),('urls',100000,100000);
CREATE TABLE `items_0` (
  `id` bigint NOT NULL,
  `order_id` bigint DEFAULT NULL,
  PRIMARY KEY (`id`),
  KEY `idx_items_order_id` (`order_id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
INSERT INTO `items_0` VALUES (2138124634287185920,2138124634282991616);
CREATE TABLE `items_1` (
  `id` bigint NOT NULL,
  `order_id` bigint DEFAULT NULL,
  PRIMARY KEY (`id`),
  KEY `idx_items_order_id` (`order_id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
INSERT INTO `items_1` VALUES (2138124634282987522,2138124634282987520);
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
INSERT INTO `orders_0` VALUES (2138124634282991616,2,'2138124634282991617','ref2');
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
INSERT INTO `orders_1` VALUES (2138124634282987520,1,'2138124634282987521','ref1');
CREATE TABLE `shardgene_genes` (
  `shard` varchar(64) COLLATE utf8mb4_bin NOT NULL,
  `gene` int NOT NULL,
  `owner` varchar(64) COLLATE utf8mb4_bin NOT NULL,
  `state` varchar(16) COLLATE utf8mb4_bin NOT NULL DEFAULT '',
  `peer` varchar(64) COLLATE utf8mb4_bin NOT NULL DEFAULT '',
  `move` varchar(32) COLLATE utf8mb4_bin NOT NULL DEFAULT '',
  `gave` int NOT NULL DEFAULT '0',
  `version` bigint NOT NULL DEFAULT '0',
  PRIMARY KEY (`shard`,`gene`)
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
INSERT INTO `shardgene_leases` VALUES ('default',51,'',1798603611906,2);
CREATE TABLE `shardgene_records` (
  `name` varchar(191) COLLATE utf8mb4_bin NOT NULL,
  `value` text COLLATE utf8mb4_bin NOT NULL,
  PRIMARY KEY (`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `shardgene_records` VALUES ('fallback/default','KYPZNLBC2MN5OJQSR2D3BJNO4A'),('id','KYPZNLBC2MN5OJQSR2D3BJNO4A'),('layout/default','v1 time=41 datacenter=0 machine=6 gene=4 sequence=12 tag=0 epoch=1288834974657 gene_last=false hash_keys=false'),('stripes/counters','KYPZNLBC2MN5OJQSR2D3BJNO4A'),('stripes/counters/ready','KYPZNLBC2MN5OJQSR2D3BJNO4A'),('stripes/fallback/default','KYPZNLBC2MN5OJQSR2D3BJNO4A'),('stripes/fallback/default/ready','KYPZNLBC2MN5OJQSR2D3BJNO4A');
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
INSERT INTO `shardgene_shards` VALUES ('db0',1,'Z6HBM3RZJPG2RSSPC2UHOA5LI7-f3d0e4b27348d211','v1 time=41 datacenter=0 machine=6 gene=4 sequence=12 tag=0 epoch=1288834974657 gene_last=false hash_keys=false','_0',1,15000,0),('db1',1,'Z6HBM3RZJPG2RSSPC2UHOA5LI7-f3d0e4b27348d211','v1 time=41 datacenter=0 machine=6 gene=4 sequence=12 tag=0 epoch=1288834974657 gene_last=false hash_keys=false','_1',1,15000,0);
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
INSERT INTO `shardgene_tables` VALUES ('db0','items','key= numbers=id parents=order_id'),('db0','orders','key=user_id numbers=id,no parents='),('db1','items','key= numbers=id parents=order_id'),('db1','orders','key=user_id numbers=id,no parents=');
