package shard_test

import (
	"gorm.io/gorm"
)

// stateCalls read what a connection remembers, where one connection has it.
func stateCalls() map[string]call {
	const touch = "UPDATE orders SET amount = amount + 1 WHERE user_id = 2"
	readHome, readShard, place := raw("SELECT id FROM users WHERE id < 3 ORDER BY id"), where("user_id = 3"), create(newOrder(2))
	// A new review's id differs between the two databases, so only its use shows.
	review, useID := ignoringError(exec("INSERT INTO reviews (order_id) VALUES (1)")), exec("DELETE FROM reviews WHERE id = LAST_INSERT_ID()")
	hasTable := func(db q) (any, error) { return db.Migrator().HasTable(&User{}), nil }
	return map[string]call{
		"HasTable after a sharded write": inTransaction(place, hasTable),
		"a variable at home (MySQL)":     inTransaction(exec("SELECT name INTO @n FROM users WHERE id = 1"), place, raw("SELECT @n")),
		"a variable on a shard (MySQL)": inTransaction(exec("UPDATE orders SET amount = @a := 9 WHERE user_id = 2"),
			readHome, raw("SELECT @A + 1")),
		"a variable within a statement (MySQL)": exec("UPDATE orders SET amount = (@a := amount + 1), score = @a WHERE user_id = 2"),
		"a variable set anew (MySQL)": inTransaction(exec("UPDATE orders SET amount = @a := 9 WHERE user_id = 2"),
			raw("SELECT @a := 3"), raw("SELECT @a")),
		"FOUND_ROWS on a shard (MySQL)": inTransaction(readHome, readShard, raw("SELECT FOUND_ROWS()")),
		"FOUND_ROWS at home (MySQL)": inTransaction(place,
			raw("SELECT SQL_CALC_FOUND_ROWS id FROM users ORDER BY id LIMIT 1"), raw("SELECT FOUND_ROWS()")),
		"ROW_COUNT of a write (MySQL)": inTransaction(readHome, exec(touch), raw("SELECT ROW_COUNT()")),
		"ROW_COUNT of a read (MySQL)":  inTransaction(exec(touch), readHome, raw("SELECT ROW_COUNT()")),
		"warnings (MySQL) (unprepared)": inTransaction(readHome, raw("SELECT CAST(status AS SIGNED) FROM orders WHERE order_no = ?", no(3, 0)),
			raw("SHOW WARNINGS"), raw("SELECT @@warning_count")),
		"errors (MySQL) (unprepared)": inTransaction(readHome,
			ignoringError(exec("UPDATE orders SET amount = NULL + nothing WHERE user_id = 2")), raw("SHOW ERRORS")),
		"insert id from home (MySQL)": asked(nonAtomic, inTransaction(review, place, useID)),
		"insert id after a shard's (MySQL)": asked(nonAtomic,
			inTransaction(exec("UPDATE orders SET amount = LAST_INSERT_ID(7) WHERE user_id = 2"), review, useID)),
		"changes after a read (SQLite)": inTransaction(exec(touch), readHome, raw("SELECT changes()")),
		"the rowid of an order (SQLite)": inTransaction(readHome,
			create(func() Order { return Order{UserID: 2} }), raw("SELECT last_insert_rowid()")),
		"a named lock (MySQL)": inTransaction(raw("SELECT GET_LOCK(DATABASE(), 0) a"),
			place, raw("SELECT RELEASE_LOCK(DATABASE()) a")),
		"a temporary table (MySQL) (unprepared)": inTransaction(exec("CREATE TEMPORARY TABLE scratch (n INT) SELECT 4 n"),
			readShard, raw("SELECT n FROM scratch"), exec("DROP TEMPORARY TABLE scratch")),
		"a failed read of two shards": inTransaction(place,
			ignoringError(raw("SELECT nothing FROM orders WHERE user_id IN (1, 2, 3)")), place),
		"another shard after a rollback": inTransaction(ignoringError(inTransaction(place, decline)), create(newOrder(3))),
		"a failed write, then another":   inTransaction(ignoringError(exec("UPDATE orders SET amount = -1 WHERE user_id = 2")), place),
		"Row in a transaction": inTransaction(place, oneRow(func(db *gorm.DB) *gorm.DB {
			return db.Table("orders").Select("amount, user_id").Where("user_id = 3").Order("order_no")
		})),
	}
}

// refusedStateCalls would read it on a connection that does not have it.
func refusedStateCalls() map[string]call {
	set := func(value string) call { return exec("UPDATE orders SET score = " + value + " WHERE user_id = 2") }
	readBoth, newUser := where("user_id IN (1, 2)"), exec("INSERT INTO users (name) VALUES ('ann')")
	return map[string]call{
		"a variable from INTO (MySQL)":       inTransaction(exec("SELECT items INTO @n FROM users WHERE id = 1"), set("@n")),
		"a variable from := (MySQL)":         inTransaction(raw("SELECT @n := 4"), set("@`N`")),
		"a variable from outside (MySQL)":    set("@n"),
		"a running variable (MySQL)":         set("@n := @n + 1"),
		"a shard's variable at home (MySQL)": inTransaction(set("@n := 4"), raw("SELECT @n FROM users")),
		"the same, not understood (MySQL)":   inTransaction(set("@n := 4"), raw(`SELECT @n, 'it\'s' FROM users`)),
		"home's insert id (MySQL)":           asked(nonAtomic, inTransaction(newUser, set("LAST_INSERT_ID()"))),
		"home's @@identity (MySQL)":          asked(nonAtomic, inTransaction(newUser, set("@@identity"))),
		"home's rowid (SQLite)":              asked(nonAtomic, inTransaction(newUser, set("last_insert_rowid()"))),
		"a number as the insert id (MySQL)":  inTransaction(create(newOrder(2)), raw("SELECT LAST_INSERT_ID()")),
		"an id that was not generated (MySQL)": asked(nonAtomic,
			inTransaction(set("LAST_INSERT_ID(7)"), exec("INSERT INTO users (id) VALUES (90)"), raw("SELECT LAST_INSERT_ID()"))),
		"FOUND_ROWS of a merge (MySQL)": inTransaction(readBoth, raw("SELECT FOUND_ROWS()")),
		"warnings of a merge (MySQL)":   inTransaction(readBoth, raw("SHOW WARNINGS")),
		"ROW_COUNT of two shards (MySQL)": asked(nonAtomic,
			inTransaction(exec("DELETE FROM orders WHERE user_id IN (1, 2)"), raw("SELECT ROW_COUNT()"))),
		"changes of two shards (SQLite)": asked(nonAtomic,
			inTransaction(exec("DELETE FROM orders WHERE user_id IN (1, 2)"), raw("SELECT changes()"))),
		"total_changes (SQLite)":               inTransaction(raw("SELECT total_changes()"), set("1"), raw("SELECT total_changes()")),
		"session status (MySQL)":               inTransaction(readBoth, raw("SHOW SESSION STATUS LIKE 'Handler%'")),
		"a named lock on a shard (MySQL)":      raw("SELECT GET_LOCK('a', 0) FROM orders WHERE user_id = 2"),
		"BEGIN on the pool":                    exec("BEGIN"),
		"autocommit on the pool (MySQL)":       exec("SET autocommit = 0"),
		"the next transaction's level (MySQL)": exec("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"),
		"a setting from a variable (MySQL)":    exec("SET foreign_key_checks = @before"),
		"PREPARE (MySQL)":                      exec("PREPARE s FROM 'DELETE FROM orders'"),
	}
}
