package sqlplan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

func TestOnlyAPlainSelectSurelyOnlyReads(t *testing.T) {
	for sql, want := range map[string]bool{
		"SELECT * FROM t WHERE a = ?": true, "(select COUNT(*), 1+(2) FROM t WHERE (a,b) IN ((?,?))) UNION ALL (SELECT 1)": true,
		"": false, "CALL p(?)": false, "SELECT f(?)": false, "SELECT 1+f (?)": false, "SELECT db.sum(?)": false, "SELECT `sum`(?)": false,
		"SELECT f/**/(?)": false, "SELECT f -- sum\n(?)": false, "SELECT f # sum\n(?)": false, "SELECT @n := @n + ?": false,
		"SELECT GET_LOCK(?, 1)": false, "SELECT `a sum`(?)": false,
	} {
		require.Equal(t, want, sqlplan.SurelyOnlyReads(sql), sql)
	}
}
