package move

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/xa"
)

// outwaitBranches waits until every XA branch that was prepared when the mover locked the source has ended.
//
// A writer holds a shared lock on its gene's catalog row, and the fence waits for that lock. A prepared branch
// loses the lock when its server restarts, and could then commit after the hand-over. Later branches are safe,
// because a restart also ends the mover's own lock.
func (j *job) outwaitBranches(ctx context.Context) error {
	site := &xa.Site{Pool: j.source.pool}
	waiting, err := site.Prepared(ctx)
	for err == nil && len(waiting) > 0 {
		if err := background.Pause(ctx, 100*time.Millisecond); err != nil {
			return err
		}
		var still []xa.XID
		still, err = site.Prepared(ctx)
		waiting = slices.DeleteFunc(waiting, func(branch xa.XID) bool { return !slices.Contains(still, branch) })
		if len(waiting) > 0 {
			j.report(j.Move, StageInDoubt, 0)
		}
	}
	switch {
	case errors.Is(err, xa.ErrNotSetUp), err != nil && !j.source.entry.Has(catalog.AtomicCommit):
		return nil // no branch has ever begun there
	case dialect.Denied(err):
		return refuse("the account for shard %q may not run XA RECOVER, so a move could overtake a commit; "+
			"run GRANT XA_RECOVER_ADMIN ON *.* for it", j.From)
	}
	return j.source.wrap(err)
}

// prepareTargetForCommits sets up atomic commit on the target if the source uses it, so that it works for the
// moved genes right after the hand-over.
func (j *job) prepareTargetForCommits(ctx context.Context) error {
	if !j.source.entry.Has(catalog.AtomicCommit) {
		return nil
	}
	site := &xa.Site{Pool: j.target.pool}
	problem, remedy, err := site.Check(ctx)
	if problem != "" {
		return refuse("%s; %s", problem, remedy)
	}
	if err == nil {
		err = site.Create(ctx)
	}
	if err != nil {
		return err
	}
	return errors.Join(site.Identify(ctx), j.target.catalog.SwitchOn(ctx, catalog.AtomicCommit))
}
