// Package shard is a GORM plugin that spreads tables over databases by gene.
//
// A call on a sharded table returns what one database would, or an error that
// [errors.Is] can test. The plugin reads each statement's finished SQL, so any
// way of stating a condition on the key, a number or a parent routes it:
//
//	cluster, err := shard.New(cfg)
//	err = db.Use(cluster)
//
//	db.Create(&order)                   // fills order.OrderNo
//	db.First(&o, "order_no = ?", id)    // one shard
//	db.Where("user_id = ?", u).Find(&l) // the same shard
//
// [Scatter], [Pin] and [NonAtomicWrites] ask for what a key does not give,
// and [Replica] lets reads go to replicas.
package shard
