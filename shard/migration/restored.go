package migration

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/witness"
)

// checkHistory refuses to migrate while a database has lost history, since the journal may then not fit the tables.
func (r *run) checkHistory(ctx context.Context) (err error) {
	watch := r.cluster.Topology.History
	watch.Look(ctx) // a database that is down is reported by the steps that need it
	databases, _ := watch.Members()
	for _, m := range databases {
		err = errors.Join(err, m.Problem())
	}
	return err
}

// checkJournalIsWhole stops to ask if home was restored from before a migration, whose steps would otherwise run twice.
func (r *run) checkJournalIsWhole(statements []*statement) error {
	databases, _ := r.cluster.Topology.History.Members()
	home := databases[0].Page()
	knowsMore := func(m *witness.Member) bool { return m.Page().Migrated > home.Migrated }
	if home.Accepted.At == 0 || !slices.ContainsFunc(databases, knowsMore) {
		return nil
	}
	for _, s := range statements {
		if !r.inRedo(s.script) && !r.inRedo(s.name()) && !r.skipsAny(s) {
			return s.refuse("home was restored from before a migration, so its journal cannot tell whether this has run",
				fmt.Sprintf("add --skip %s if it has, or --redo %[1]s if not", s.name()))
		}
	}
	return nil
}

// noteChange lets the databases' histories show that a migration has run, even one that has failed halfway.
func (r *run) noteChange(ctx context.Context) {
	if !r.DryRun && r.done+len(r.Skip) > 0 {
		r.cluster.Topology.History.Migrated(ctx)
	}
}
