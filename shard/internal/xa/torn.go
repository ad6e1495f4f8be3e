package xa

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

const (
	// longestTransaction bounds how long before a loss a transaction that it touches may have begun.
	longestTransaction = time.Hour
	// clockSlack allows for the clocks of two machines, and for the time from a decision to its branches' commits.
	clockSlack = time.Second
)

// mayHaveLost reports whether the transaction could have been decided in history that the site has lost.
func (s *Site) mayHaveLost(id ID) bool {
	if s.Member == nil {
		return false
	}
	lost := s.Member.Page().Accepted
	earliest := time.UnixMilli(lost.From).Add(-longestTransaction)
	return !lost.Regained && id.Began().After(earliest) && id.Began().Before(time.UnixMilli(lost.Until))
}

// Torn is a transaction of which one site has lost its part.
type Torn struct {
	ID ID
	At time.Time
	// Kept names the sites that have theirs.
	Kept []string
	// Certain is false near the ends of the lost time, which are known only to a beat.
	Certain bool
}

// Span is the time that a site has lost: from its last beat, to the last that was seen. It served again from Until.
type Span struct{ From, To, Until time.Time }

// Torn lists what the other sites know of the transactions that the restored one has lost, oldest first.
func (sites Sites) Torn(ctx context.Context, restored *Site, lost Span) ([]Torn, error) {
	search := tornSearch{lost: lost, names: map[string]string{}, found: map[ID]*Torn{}}
	var others Sites
	for _, s := range sites {
		switch err := s.Identify(ctx); {
		case errors.Is(err, ErrNotSetUp):
		case err != nil:
			return nil, fault.OnShard(s.Name, err)
		default:
			// Here a decision's absence is what is sought, so nothing may doubt it.
			plain := &Site{Name: s.Name, Pool: s.Pool}
			plain.identity.Store(s.identity.Load())
			if search.sites = append(search.sites, plain); s != restored {
				others, search.names[s.ID()] = append(others, plain), s.Name
			}
		}
	}
	for _, s := range others {
		if err := cmp.Or(search.decisions(ctx, s), search.orphans(ctx, s)); err != nil {
			return nil, fault.OnShard(s.Name, err)
		}
	}
	var all []Torn
	for _, id := range slices.Sorted(maps.Keys(search.found)) {
		all = append(all, *search.found[id])
	}
	return all, nil
}

type tornSearch struct {
	sites Sites
	lost  Span
	// names has the other sites, by their ids. The restored one may have a new id, or none.
	names map[string]string
	found map[ID]*Torn
}

// decisions finds the transactions that the site has decided, with a branch that was lost.
func (t tornSearch) decisions(ctx context.Context, s *Site) error {
	var id, branches string
	query := fmt.Sprintf("SELECT id, branches FROM shardgene_decisions WHERE id > '%s'", idsFrom(t.lost.From.Add(-longestTransaction)))
	return dialect.Each(ctx, s.Pool, query+dialect.NoLimit, nil, []any{&id, &branches}, func() error {
		d, kept := parseDecision(id, branches), []string{s.Name}
		for _, site := range d.sites {
			if name := t.names[site]; name != "" {
				kept = append(kept, name)
			}
		}
		if len(kept) <= len(d.sites) && d.at.After(t.lost.From.Add(-clockSlack)) && d.at.Before(t.lost.Until) {
			certain := d.at.After(t.lost.From.Add(history.Tolerance+clockSlack)) && d.at.Before(t.lost.To)
			t.found[d.id] = &Torn{ID: d.id, At: d.at, Kept: kept, Certain: certain}
		}
		return nil
	})
}

// orphans finds the transactions whose decision was lost, and that have left a trace on the site: a transfer's mark, or a
// branch that is still prepared. A checkout that has ended leaves none.
func (t tornSearch) orphans(ctx context.Context, s *Site) error {
	committed := map[ID]bool{}
	branches, err := s.Prepared(ctx)
	for _, b := range branches {
		committed[b.Transaction] = false
	}
	var mark string
	err = cmp.Or(err, dialect.Each(ctx, s.Pool, "SELECT id "+fromMarks+dialect.NoLimit, nil, []any{&mark}, func() error {
		if id, ours := ParseID(strings.TrimPrefix(mark, "#")); ours && time.Since(id.Began()) < Retention {
			committed[id] = true
		}
		return nil
	}))
	for id, certain := range committed {
		elsewhere := !slices.ContainsFunc(t.sites.points(id), func(point string) bool { return t.names[point] == "" })
		if elsewhere || id.Began().Before(t.lost.From.Add(-longestTransaction)) || id.Began().After(t.lost.Until) {
			continue
		}
		if decided, err := t.sites.Decision(ctx, id, false); decided || errors.Is(err, ErrUndecided) {
			continue
		}
		if t.found[id] == nil {
			t.found[id] = &Torn{ID: id, At: id.Began()}
		}
		if certain {
			t.found[id].Kept, t.found[id].Certain = append(t.found[id].Kept, s.Name), true
		}
	}
	return err
}
