package xa

import (
	"context"
	"errors"
	"time"
)

const (
	// Grace is how long a branch is left to its own process.
	Grace = 2 * time.Second
	// Patience is how long a commit point may stay undecided before its connection is closed.
	Patience = 10 * time.Second
)

// Recovery finishes the branches that were left prepared on one site. It is not safe for concurrent use.
type Recovery struct {
	Site  *Site
	Sites Sites
	// Timeout limits each step.
	Timeout time.Duration

	// seen is when each branch was first listed. Using local time avoids comparing different machines' clocks.
	seen map[XID]time.Time
}

// Result is what a round has done about one branch.
type Result struct {
	XID
	// Err is why it is still in doubt. Otherwise it was committed or rolled back.
	Err       error
	Committed bool
}

// Round lists the site's branches, and finishes those that it has seen for at least Grace.
func (r *Recovery) Round(ctx context.Context, now time.Time) (results []Result, err error) {
	bounded, cancel := context.WithTimeout(ctx, r.Timeout)
	branches, err := r.Site.Prepared(bounded)
	cancel()
	if err != nil {
		return nil, err
	}
	seen := map[XID]time.Time{}
	// A commit point that hangs is waited for only once.
	failed := map[string]error{}
	for _, branch := range branches {
		since, known := r.seen[branch]
		if !known {
			since = now
		}
		seen[branch] = since
		if now.Sub(since) < Grace {
			continue
		}
		point := branch.Transaction.Point()
		result := Result{XID: branch, Err: failed[point]}
		if result.Err == nil {
			result.Committed, result.Err = r.finish(ctx, branch, now.Sub(since) >= Patience)
		}
		if errors.Is(result.Err, context.DeadlineExceeded) {
			failed[point] = result.Err
		}
		results = append(results, result)
	}
	r.seen = seen
	return results, nil
}

// Waiting reports whether the last round has seen a branch.
func (r *Recovery) Waiting() bool { return len(r.seen) > 0 }

func (r *Recovery) finish(ctx context.Context, branch XID, force bool) (committed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	if committed, err = r.Sites.Decision(ctx, branch.Transaction, force); err != nil {
		return false, err
	}
	return committed, r.Site.finish(ctx, branch, committed)
}
