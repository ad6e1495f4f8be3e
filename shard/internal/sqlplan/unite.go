package sqlplan

import (
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// Regroup is a query over the groups of several shards, which makes one group of those that have the same keys.
type Regroup struct {
	// Items is its select list, and Rest what follows its FROM.
	Items, Rest string
}

// Unite joins the branches that RenderRead has written. regroup may be nil.
func (p *Plan) Unite(branches []Statement, regroup *Regroup) (all Statement) {
	var sql strings.Builder
	sql.Grow(len(branches)*(len(branches[1].SQL)+16) + len(branches[0].SQL))
	if regroup != nil {
		sql.WriteString("SELECT " + regroup.Items + " FROM (")
	}
	for i, branch := range branches {
		if i > 0 {
			sql.WriteString("UNION ALL")
		}
		sql.WriteString(branch.SQL)
		all.Args = append(all.Args, branch.Args...)
	}
	if regroup != nil {
		sql.WriteString(") AS shardgene_groups " + regroup.Rest)
	}
	sql.WriteString(dialect.NoLimit + p.SQL[p.outer.end:]) // the end may be a tracer's comment
	all.SQL = sql.String()
	return all
}
