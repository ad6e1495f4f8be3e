package unedited

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testshop"
	"github.com/shardgene/shardgene/shard"
)

func TestViewsReadAsBeforeOnceTheirTablesHaveLeft(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "mysql").withCarts(0)
	home := w.plain(0)
	w.exec(home, "CREATE VIEW swapped (user_id, id) AS SELECT id, user_id FROM carts",
		"CREATE VIEW `both (a) AS b` (a, b) AS SELECT id, user_id FROM carts UNION ALL SELECT id, cart_id FROM `lines`",
		"CREATE VIEW nested AS SELECT id FROM swapped WHERE user_id > 110")
	want := map[string][]string{}
	for _, query := range []string{"SELECT user_id FROM swapped WHERE id = 8", "SELECT * FROM swapped ORDER BY id DESC LIMIT 3",
		"SELECT SUM(a), SUM(b) FROM `both (a) AS b`", "SELECT SUM(id) FROM nested"} {
		want[query] = testshop.Rows(t, home, query)
	}
	w.start(w.file(carts, 0))
	file := w.file(carts+"auto_scatter: true", 0, 1, 2)
	running := w.start(file)
	w.leaveHome(file, nil)
	for _, a := range []*instance{running, w.start(file)} {
		for query, rows := range want {
			require.Equal(t, rows, testshop.Rows(t, a.SQL, query), query)
		}
		_, err := testshop.Read(t.Context(), a.SQL, "SELECT * FROM swapped WHERE id = 8 FOR UPDATE")
		require.ErrorIs(t, err, shard.ErrUnsupported, "it would lock nothing")
	}
	require.Equal(t, []string{"0"}, testshop.Rows(t, home, "SELECT COUNT(*) FROM information_schema.views "+
		"WHERE table_schema = DATABASE() AND view_definition LIKE CONCAT('%', LOWER(HEX(DATABASE())), '%')"), "a restore may rename home")
}
