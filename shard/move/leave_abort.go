package move

import (
	"context"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/check"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// abortTables undoes the moves of the tables that are still at home.
func (m *Mover) abortTables(ctx context.Context) (aborted []Move, _ error) {
	for _, spec := range m.leaving(ctx) {
		owners, err := m.steadyOwners(ctx)
		if err == nil {
			err = m.withHome(ctx, spec, owners, func(j *job) error { return j.abortLeaving(ctx, spec) })
		}
		if err != nil {
			return aborted, err
		}
		aborted = append(aborted, tableMove(spec))
	}
	return aborted, nil
}

// leaving lists the tables that have begun to leave home. It finds none while home is down.
func (m *Mover) leaving(ctx context.Context) []table.Declared {
	logged, _ := texts(ctx, m.home().pool, "SELECT event_object_table FROM information_schema.triggers "+
		"WHERE trigger_schema = DATABASE() AND trigger_name LIKE 'shardgene%' AND action_statement NOT LIKE '%SET %'")
	return slices.DeleteFunc(slices.Clone(m.schema.Lineage), func(t table.Declared) bool { return !check.HasTable(logged, t.Name) })
}

func (j *job) abortLeaving(ctx context.Context, spec table.Declared) error {
	t, err := j.describe(ctx, j.source.shardState, spec)
	if err == nil && len(t.key) == 0 {
		return refuse("%q is already handed over; run shardgene move table to its end", spec.Name)
	}
	if err == nil {
		err = j.checkUnused(ctx, spec, true)
	}
	// Without one of its triggers the copy counts as outdated, so an interrupted abort is never resumed as a move.
	if err == nil {
		err = j.runDDL(ctx, j.source.shardState, "DROP TRIGGER IF EXISTS "+j.logTriggers(j.source.shardState, t)[0].name)
	}
	did := j.pace(ctx, j.Move, StageDeleting)
	for _, s := range j.targets() {
		if err == nil {
			err = j.deleteFrom(ctx, s, t, nil, did)
		}
	}
	if err != nil {
		return err
	}
	return j.stopLogging(ctx, spec.Name)
}
