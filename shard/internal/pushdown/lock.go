package pushdown

import (
	"cmp"
	"database/sql/driver"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// A locking read with a LIMIT would lock a whole page on each shard. So its candidates, the primary keys of its first
// rows, are read without locks. The caller's statement then runs on those alone, with its conditions, so that it leaves
// out any that no longer match.

const (
	// mostCandidates keeps a statement's placeholders within MySQL's limit.
	mostCandidates = 60_000
	// lockRounds limits the tries to get a full page.
	lockRounds = 64
	// ownChanges is how far to look past the rows that the transaction has changed itself.
	ownChanges = 1000
)

// ErrLockAsIs means that the caller's statement must run on every shard as it is.
var ErrLockAsIs = errors.New("shard: no candidates")

// Locks is what Lock needs of the caller's transaction.
type Locks struct {
	// Changed is true if it has changed rows on the statement's shards.
	Changed bool
	// Try is txn.Tx.TryLocks.
	Try func() (release func() error, end func(), err error)
}

type locker struct {
	*planner
	Locks
	// want counts the rows to lock, with those before the OFFSET. most is the longest list of candidates.
	want, most int
	names      []text
	order      text
}

type candidate = []driver.Value

// Lock answers a read whose plan is LocksPage, and locks only the rows that it takes.
func Lock(job Job, locks Locks) (result rows.Result, err error) {
	l := &locker{planner: &planner{Job: job, Outline: job.Schema.Plans().Outline(job.Plan), dialect: job.Schema.Dialect}, Locks: locks}
	if !l.hasCandidates() {
		return result, ErrLockAsIs
	}
	s, source := l.Top, l.Top.Sources[0]
	for _, c := range identity(source.Table) {
		l.names = append(l.names, columnOf(source, c.Name))
	}
	page, pageErr := l.pageOf(s)
	l.order, err = l.writeOrder()
	l.most = min((mostCandidates-len(l.Args))/max(len(l.names), 1), l.MaxRows/4)
	if l.names == nil || pageErr != nil || err != nil || page.Limit == 0 || page.End() > int64(l.most) {
		return result, ErrLockAsIs
	}
	if l.want = int(page.End()); l.Has(s.Lock, "SKIP") {
		result, err = l.skipping()
	} else {
		result, err = l.waiting()
	}
	if dialect.NoSuchIndex(err) {
		err = ErrLockAsIs // only the model has a primary key
	}
	result.Rows = page.Cut(result.Rows)
	return result, err
}

// hasCandidates reports whether a second connection can find the page, and the first table's primary key can fetch it.
func (l *locker) hasCandidates() bool {
	s := l.Top
	if s == nil || len(s.Sources) == 0 || l.Plan.Merge == nil || l.Volatile(s.Span) || l.Has(s.Span, "MATCH") {
		return false
	}
	first := s.Sources[0]
	locksInside := slices.ContainsFunc(l.Selects, func(inner *sqlplan.Select) bool { return inner != s && !inner.Lock.Empty() })
	// With several rows for one candidate, a later one would take the place of a row that is skipped.
	multiplies := slices.ContainsFunc(s.Sources[1:], func(other *sqlplan.Source) bool { return other.DeterminedBy == nil })
	return first.Table != nil && !first.Nullable && !l.Has(first.Span, "PARTITION") && !locksInside && (!multiplies || !l.Has(s.Lock, "SKIP"))
}

// candidates reads the first n.
func (l *locker) candidates(n int, sees Sight) ([]candidate, error) {
	s := l.Top
	query := fill("%s SELECT %s %s %s LIMIT %s", l.original(sqlplan.Span{End: s.Start}), join(", ", l.names...),
		l.original(sqlplan.Span{Start: s.From.Start, End: s.Where.End}), l.order, placeholders(int64(min(n, l.most))))
	found, err := l.Databases.Read(Step{Statement: query, Sees: sees})
	for _, row := range found.Rows {
		for i := range l.names {
			row[i] = l.dialect.AsArgument(found.Columns[i], row[i])
		}
	}
	return found.Rows, err
}

// lock runs the caller's statement on the candidates. It goes by the primary key, since a scan of any other index
// would lock the rows that it passes.
func (l *locker) lock(among []candidate) (rows.Result, error) {
	s, source := l.Top, l.Top.Sources[0]
	if len(among) == 0 {
		among = []candidate{make(candidate, len(l.names))}
	}
	table := sql(fmt.Sprintf(" %s AS %s FORCE INDEX (PRIMARY) ", dialect.Quote(source.Table.Name), dialect.Quote(source.Alias)))
	return l.Databases.Read(Step{Statement: fill("%s%s%s WHERE (%s) AND (%s) IN (%s) %s LIMIT %s %s",
		l.original(sqlplan.Span{End: source.Start}), table, l.original(sqlplan.Span{Start: source.End, End: s.Where.Start}),
		l.recheck(), join(", ", l.names...), listOf(among, len(l.names)),
		l.original(sqlplan.Span{Start: s.Where.End, End: s.Limit.Start}), placeholders(int64(l.want)), l.original(l.restFrom(s.Limit.End)))})
}

func keyOf(c candidate) string { return fmt.Sprintf("%#v", c) }

func keysOf(list []candidate) map[string]bool {
	keys := make(map[string]bool, len(list))
	for _, c := range list {
		keys[keyOf(c)] = true
	}
	return keys
}

func (l *locker) skipping() (result rows.Result, err error) {
	// held has the candidates of the rounds that got a row. tried has those of all rounds.
	var held, untried []candidate
	tried, asked, more, missing := map[string]bool{}, l.want+4, true, l.want
	for round := range lockRounds {
		for len(untried) < missing && more {
			if asked >= l.most && round > 0 {
				return result, ErrLockAsIs
			}
			asked *= 4 // room for other workers' batches
			if untried, err = l.candidates(asked, Uncommitted); err != nil {
				return result, err
			}
			more = len(untried) == min(asked, l.most)
			untried = slices.DeleteFunc(untried, func(c candidate) bool { return tried[keyOf(c)] })
		}
		next := untried[:min(missing, len(untried))]
		switch {
		case len(next) == 0 && round > 0 && len(result.Rows) == l.want-missing:
			return result, nil
		case len(next) == 0 && round > 0:
			return l.lock(held) // the rows of several rounds, in one result
		case len(held)+len(next) > l.most:
			return result, ErrLockAsIs
		}
		if result, err = l.lock(next); err != nil {
			return result, err
		}
		if missing -= len(result.Rows); len(result.Rows) > 0 {
			held = append(held, next...)
		}
		maps.Copy(tried, keysOf(next))
		untried = untried[len(next):]
	}
	return result, ErrLockAsIs
}

// waiting locks the first rows, and checks that they are still the first after the wait. If not, it releases them
// before the next try, which would otherwise take its locks out of order. A page that is not full is left to the
// statement as it is, which also locks the gaps where further rows would go.
func (l *locker) waiting() (result rows.Result, err error) {
	first, err := l.candidates(l.want, Uncommitted)
	if err != nil || len(first) < l.want {
		return result, cmp.Or(err, ErrLockAsIs)
	}
	release, end, err := l.Try()
	defer end()
	for round := 0; err == nil && len(first) == l.want && round < lockRounds; round++ {
		var among []candidate
		if among, err = l.withDisputed(first); err == nil {
			result, err = l.lock(among)
		}
		locked := keysOf(first)
		if err == nil {
			first, err = l.candidates(l.want, Uncommitted)
		}
		if err == nil && len(result.Rows) == l.want && maps.Equal(locked, keysOf(first)) {
			return result, nil
		}
		if err == nil {
			err = release()
		}
	}
	return result, cmp.Or(err, ErrLockAsIs)
}

// withDisputed adds the earlier rows that match as they are committed, but not as someone has changed them. One
// database would wait for those, since the change may be rolled back.
func (l *locker) withDisputed(first []candidate) ([]candidate, error) {
	if !l.Changed {
		return first, nil // they were read as they are committed
	}
	committed, err := l.candidates(l.want+ownChanges, Committed)
	keys, last := keysOf(first), -1
	for i, c := range committed {
		if keys[keyOf(c)] {
			last = i
		}
	}
	disputed := slices.Clone(committed[:last+1])
	if err == nil && (last < 0 || keyOf(committed[last]) != keyOf(first[len(first)-1])) {
		// The page ends with a row of the transaction's own, whose place among the committed ones is not known.
		var changed []candidate
		changed, err = l.candidates(l.want+2*ownChanges, Uncommitted)
		matching := keysOf(changed)
		disputed = append(disputed, slices.DeleteFunc(committed[last+1:], func(c candidate) bool { return matching[keyOf(c)] })...)
	}
	disputed = slices.DeleteFunc(disputed, func(c candidate) bool { return keys[keyOf(c)] })
	return slices.Concat(first, disputed[:min(len(disputed), l.most-len(first))]), err
}
