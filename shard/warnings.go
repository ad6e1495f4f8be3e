package shard

import (
	"context"
	"fmt"
	"sync"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/callsite"
	"github.com/shardgene/shardgene/shard/internal/route"
)

// warningOf tells of a statement that runs, but costs what genes are there to save. It is nil for any other.
func warningOf(r *route.Route) *RefusalError {
	switch {
	case r.AutoScattered:
		return &RefusalError{Err: ErrNoShardKey, Table: r.Table(), Cause: "the statement has no key, so it goes to every shard",
			Remedy: "add a condition on the key, a number or a look-up column; or if it is meant so, say that with shard.Scatter(ctx)"}
	case r.OwnNumber != nil:
		return &RefusalError{Err: ErrNoShardKey, Table: r.Table(),
			Cause:  fmt.Sprintf("a new row's %s is not from the generator, so it counts as old, and every statement by it must first look it up", r.OwnNumber.Name),
			Remedy: "leave it empty for Create to fill in, or take it from gen.Next"}
	}
	return nil
}

// warnings logs each once for each call site.
type warnings struct {
	// logged has a warningKey for each.
	logged sync.Map
}

type warningKey struct {
	callsite.Site
	table, cause string
}

func (w *warnings) log(ctx context.Context, cfg *gorm.Config, r *route.Route) {
	warning := warningOf(r)
	if warning == nil {
		return
	}
	key := warningKey{callsite.OfStatement(), warning.Table, warning.Cause}
	if _, known := w.logged.LoadOrStore(key, true); !known {
		cfg.Logger.Warn(ctx, "shardgene: %v: table %q: %s; %s", key.Site, warning.Table, warning.Cause, warning.Remedy)
	}
}
