package engine

import (
	"context"
	"fmt"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// checkCharset refuses a SET that chooses a character set in which the driver cannot escape the arguments that it interpolates.
func (e *Engine) checkCharset(ctx context.Context, r *route.Route) error {
	if r.Plan.Reach == sqlplan.HomeAlone || !dialect.NamesUnsafeCharset(fmt.Sprint(r.Plan.SQL, r.Args)) {
		return nil
	}
	for _, db := range e.Topology.WithHome(e.Topology.Databases()) {
		if interpolates, err := e.Schema.Dialect.Interpolates(ctx, e.Topology.Apart(db)); err != nil {
			return fault.OnShard(db.Name, err)
		} else if interpolates {
			return fault.Refuse(fault.ErrUnsupported, "", "the statement chooses a character set in which the driver cannot escape text",
				"choose it with charset= in the DSNs, or add interpolateParams=false to them")
		}
	}
	return nil
}
