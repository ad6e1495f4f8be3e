package doctor

import (
	"context"
	"fmt"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/shortid"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// checkShortIDs reports a column that is running out. The counter is at most a few ranges ahead of the highest id.
func (c *checker) checkShortIDs(ctx context.Context, p *shardState, of table.Declared) {
	t := c.on("schema", p.Name)
	for _, name := range of.GeneColumns() {
		id, short := c.schema.Lineage.Short(of, name)
		if !short {
			continue
		}
		columns, err := c.dialect.Columns(ctx, p.pool, of.Name+p.Suffix)
		var highest int64
		if err == nil {
			err = dialect.One(ctx, p.pool, fmt.Sprintf("SELECT COALESCE(MAX(%s), 0) FROM %s", dialect.Quote(id.Column),
				dialect.Quote(id.Table+p.Suffix)), &highest)
		}
		if t.failed(err) {
			continue
		}
		largest := c.cluster.ShortIDs.Largest(id)
		for _, stored := range columns {
			if strings.EqualFold(stored.Name, name) {
				largest = min(largest, stored.Largest)
			}
		}
		if used := float64(highest) / float64(largest); used >= 0.5 {
			level := LevelWarning
			if used >= 0.9 {
				level = LevelFailure
			}
			t.note(level, shortid.Widen, "%s.%s has used %.0f%% of its ids, which end at %d", of.Name+p.Suffix, name, 100*used, largest)
		}
	}
}
