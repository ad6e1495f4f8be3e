package sqlstore

import (
	"context"
	"fmt"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/orderno/segment"
)

// watched is the store as a cluster sees it. Its methods must not call Store.state, which calls the cluster.
type watched struct {
	*history.Table
	store *Store
}

func newWatched(s *Store) watched {
	with := func(_ context.Context, do func(history.Conn) error) error { return do(s.pool) }
	return watched{&history.Table{MySQL: s.name == "mysql", With: with}, s}
}

// Progress adds what the counters will skip, since a tag does that only when it is next used.
func (w watched) Progress(ctx context.Context) (counters history.Counters, skipped int64, err error) {
	var lost float64
	err = w.store.query(ctx, fmt.Sprintf("SELECT COALESCE(SUM(max_id * 1e0), 0), COALESCE(MAX(max_id), 0), %s, %s FROM %s "+
		"WHERE biz_tag NOT LIKE '%s%%'", record("lost", "0"), record("skipped", "0"), w.store.table(""), segment.ReservedPrefix),
		nil, []any{&counters.Sum, &counters.Highest, &lost, &skipped}, nil)
	return history.Counters{Sum: counters.Sum + lost, Highest: counters.Highest + lost}, skipped, err
}

// SkipAhead treats the loss as a failover, with a longer skip. If it is interrupted, it only skips further the next time.
func (w watched) SkipAhead(ctx context.Context, loss history.Loss) error {
	s := w.store
	var skipped, lost int64
	err := s.query(ctx, fmt.Sprintf("SELECT %s, %s", record("skipped", "0"), record("lost", "0")), nil, []any{&skipped, &lost}, nil)
	if err != nil || skipped >= loss.At {
		return err
	}
	noteLost := func() error { return s.setRecord(ctx, "lost", fmt.Sprint(lost+loss.Skip)) }
	if err = noteLost(); err == nil {
		_, err = s.exec(ctx, "UPDATE shardgene_store SET "+s.countFailover()+" WHERE id = 1")
	}
	if err == nil {
		err = s.setRecord(ctx, "skipped", fmt.Sprint(loss.At))
	}
	if err != nil {
		return err
	}
	return noteLost() // a dump that is still loading may have replaced the records in between
}
