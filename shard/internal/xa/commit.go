package xa

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

// Prepare inserts the decision in the commit point's open transaction, and then prepares the branches. After it, that
// transaction's COMMIT decides. After an error nothing can commit, and the caller rolls all parts back.
func Prepare(ctx context.Context, id ID, commitPoint dialect.Conn, branches []*Branch) error {
	sites := make([]string, len(branches))
	for i, b := range branches {
		if !b.outliveCaller() {
			return sql.ErrTxDone
		}
		sites[i] = b.site.ID()
	}
	errs := make([]error, len(branches))
	// Ending a branch's statements decides nothing, so it need not wait for the insert.
	decide := sync.OnceValue(func() error {
		// The values are this package's own. Placeholders would cost a round trip.
		_, err := commitPoint.ExecContext(ctx,
			fmt.Sprintf("INSERT INTO shardgene_decisions VALUES ('%s', '%s', CONNECTION_ID())", id, strings.Join(sites, ",")))
		return err
	})
	go decide() //nolint:errcheck // the calls below return it
	atOnce(branches, func(i int, b *Branch) {
		err := b.step(ctx, "END")
		if err == nil && decide() == nil {
			b.mayBePrepared = true
			err = b.step(ctx, "PREPARE")
		}
		errs[i] = fault.OnShard(b.site.Name, err)
	})
	return cmp.Or(decide(), errors.Join(errs...))
}

// Finish commits or rolls back prepared branches, once the decision is known. What it cannot reach in time, recovery finishes.
func Finish(branches []*Branch, commit bool) {
	atOnce(branches, func(_ int, b *Branch) {
		ctx, cancel := context.WithTimeout(context.Background(), b.timeout)
		defer cancel()
		b.finish(ctx, commit)
	})
}

// Leave gives prepared branches over to recovery.
func Leave(branches []*Branch) {
	for _, b := range branches {
		b.release(false)
	}
}

func atOnce(branches []*Branch, do func(int, *Branch)) {
	var others sync.WaitGroup
	for i := 1; i < len(branches); i++ {
		others.Go(func() { do(i, branches[i]) })
	}
	do(0, branches[0])
	others.Wait()
}
