package sqlplan_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

func TestATableIsMentionedWhereverSQLCanUseIt(t *testing.T) {
	for sql, want := range map[string]bool{
		"select `s`.`orders`.`a` AS `a` from (`s`.`users` join `s`.`Orders` on((1 = 1)))":  true,
		"SELECT 1 FROM a JOIN b ON a.x = b.x, orders":                                      true,
		"SELECT 1 FROM a USE INDEX FOR ORDER BY (i), orders":                               true,
		"SELECT (SELECT 1 FROM a), 2 FROM (SELECT 1) d, (b, orders)":                       true,
		"BEGIN SET @a = 1; INSERT orders VALUES (1); END":                                  true,
		"UPDATE LOW_PRIORITY a, orders SET x = 1":                                          true,
		"DELETE FROM a USING a JOIN orders":                                                true,
		"SELECT /*!50000 1 FROM orders */":                                                 true,
		"SELECT /**/ 1 FROM orders /* */":                                                  true,
		`SELECT 'a\', 1 FROM orders WHERE b = 'c'`:                                         true,
		`SELECT 'a\'', 1 FROM orders WHERE b = 'c'`:                                        true,
		"SELECT 1--1 FROM orders":                                                          true,
		`TRUNCATE "orders"`:                                                                true,
		"SELECT orders, u.orders AS orders FROM users u WHERE orders > 1 ORDER BY orders":  false,
		"INSERT INTO stats (day, orders) VALUES (1, 2) ON DUPLICATE KEY UPDATE orders = 2": false,
		"SELECT 1 FROM a JOIN b ON a.orders = orders -- FROM orders":                       false,
		"SELECT 'FROM orders' /* FROM orders */ # FROM orders":                             false,
		"CREATE PROCEDURE p(IN orders INT) DO 1":                                           false,
		"SELECT o.* FROM orders o":                                                         true,
		"SELECT 1. FROM orders":                                                            true,
		"INSERT OR REPLACE INTO orders VALUES (1)":                                         true,
		"SELECT COUNT(*) INTO orders FROM users":                                           false,
		"":                                                                                 false,
		".":                                                                                false,
		")":                                                                                false,
	} {
		require.Equal(t, want, slices.Contains(sqlplan.Mentioned(sql, true).Names, "orders"), sql)
	}
	require.Contains(t, sqlplan.Mentioned("SELECT 1 IN orders", false).Names, "orders")
}
