package exec_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/exec"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/fixture"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

const insertTwo = "INSERT INTO orders (user_id, order_no, cents) VALUES (1, ?, 10), (2, ?, 20)"

func sum(t *testing.T, c *fixture.Cluster, s *exec.Session) (cents int) {
	t.Helper()
	out, err := c.Run(route.Hints{Scatter: true}.In(t.Context()), s, "SELECT COALESCE(SUM(cents), 0) FROM orders", nil, exec.ARow)
	require.NoError(t, err)
	require.NoError(t, out.Row.Scan(&cents))
	return cents
}

func TestAWriteToSeveralShardsIsAllOrNothingUntilItsCommit(t *testing.T) {
	c, ctx := fixture.MigratedCluster(t, false), route.Hints{NonAtomic: true}.In(t.Context())
	out, err := c.Run(ctx, c.Session(), insertTwo, []any{fixture.Number(1, 1), fixture.Number(1, 2)}, exec.AResult)
	require.NoError(t, err)
	require.Equal(t, exec.Affected(2), out.Result)

	_, err = c.Run(ctx, c.Session(), insertTwo, []any{fixture.Number(2, 1), fixture.Number(1, 2)}, exec.AResult)
	var failed *fault.DatabaseError
	require.ErrorAs(t, err, &failed)
	require.Equal(t, "db0", failed.Shard)
	require.Equal(t, 30, sum(t, c, c.Session()))
	require.Equal(t, []string{"several db1[1] db0[2]", "several db1[1] db0[2]"}, c.Routes[:2])
}

func TestARefusalDoomsItsTransaction(t *testing.T) {
	c := fixture.MigratedCluster(t, false)
	s := c.Session()
	c.Begin(t.Context(), nil, s, new(txn.Tx))
	_, err := c.Run(t.Context(), s, "INSERT INTO orders (user_id, order_no, cents) VALUES (1, ?, 10)", []any{fixture.Number(1, 1)}, exec.AResult)
	require.NoError(t, err)
	require.Equal(t, 10, sum(t, c, s))
	_, err = c.Run(t.Context(), s, "DELETE FROM orders WHERE user_id = 2", nil, exec.AResult)
	require.ErrorIs(t, err, fault.ErrCrossShardWrite)
	require.Equal(t, "refused", c.Routes[2])
	require.ErrorIs(t, s.Tx.Commit(), fault.ErrCrossShardWrite)
	require.Zero(t, sum(t, c, c.Session()))
}

func TestTheRowsOfAllShardsCountTowardsOneLimit(t *testing.T) {
	c := fixture.MigratedCluster(t, false)
	for n := range c.MaxMergeRows + 1 {
		c.OnShard(t, n%2, fmt.Sprintf("INSERT INTO orders_%d (user_id, order_no) VALUES (?, ?)", n%2), n%2, fixture.Number(int64(n+1), int64(n%2)))
	}
	_, err := c.Run(t.Context(), c.Session(), "SELECT * FROM orders WHERE user_id IN (0, 1)", nil, exec.Rows)
	require.ErrorIs(t, err, fault.ErrTooManyRows)
}

func TestAStatementThatKeepsMeetingTheFenceIsGivenUp(t *testing.T) {
	c := fixture.MigratedCluster(t, false)
	c.OnShard(t, 1, "CREATE TRIGGER fence BEFORE INSERT ON orders_1 BEGIN SELECT RAISE(ABORT, '"+catalog.FenceMessage+" gene 1'); END")
	_, err := c.Run(t.Context(), c.Session(), "INSERT INTO orders (user_id, order_no) VALUES (1, ?)", []any{fixture.Number(1, 1)}, exec.AResult)
	require.ErrorIs(t, err, fault.ErrMoved)
	require.Len(t, c.Routes, 1, "the observer hears of it once")
}

// A path that sent a statement without the guard would be right until a gene moves, so no other test need notice it.
func TestOnlyTheGuardLeadsToSend(t *testing.T) {
	paths, err := filepath.Glob("*.go")
	require.NoError(t, err)
	callers := map[string][]string{}
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		require.NoError(t, err)
		var function string
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.FuncDecl:
				function = node.Name.Name
			case *ast.SelectorExpr:
				callers[node.Sel.Name] = append(callers[node.Sel.Name], function)
			case *ast.CallExpr:
				if called, ok := node.Fun.(*ast.Ident); ok {
					callers[called.Name] = append(callers[called.Name], function)
				}
			}
		}
	}
	seen := map[string]bool{}
	var unguarded func(name string) []string
	unguarded = func(name string) (entries []string) {
		// A finish reads fetched rows, and no sharded table.
		if name == "guarded" || name == "searchLeg" || name == "finishOn" || seen[name] {
			return nil
		}
		seen[name] = true
		if len(callers[name]) == 0 || name == "Run" {
			return []string{name}
		}
		for _, caller := range callers[name] {
			entries = append(entries, unguarded(caller)...)
		}
		return entries
	}
	require.Equal(t, []string{"sendAtMoment", "sendAtMoment"}, callers["send"])
	require.Equal(t, []string{"guarded"}, callers["sendAtMoment"])
	for _, method := range []string{"ExecContext", "QueryContext", "QueryRowContext"} {
		require.Empty(t, unguarded(method), method)
	}
}
