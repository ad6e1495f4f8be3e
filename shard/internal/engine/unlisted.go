package engine

import (
	"context"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// checkCreates refuses to create a table at home that has left it. An instance with an older config would do that as it starts, and
// then find no rows.
func (e *Engine) checkCreates(ctx context.Context, plan *sqlplan.Plan) error {
	const longestHead = 256
	head, _, _ := strings.Cut(plan.SQL[:min(len(plan.SQL), longestHead)], "(")
	ws, _ := sqlplan.WordsOf(e.Schema.Dialect.Syntax, head)
	if !ws.Is(0, "CREATE") || !ws.Is(1, "TABLE") {
		return nil
	}
	name := ws.Drop("CREATE", "TABLE", "IF", "NOT", "EXISTS").At(0).Name
	if unlisted, err := e.Topology.IsUnlisted(ctx, name); !unlisted {
		return err
	}
	return fault.Refuse(fault.ErrCatalog, name, "it is on the shards, and this config would create an empty one at home",
		"add it to Config.Tables, or drop it on the shards")
}
