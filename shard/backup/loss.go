package backup

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/shard/internal/witness"
	"github.com/shardgene/shardgene/shard/internal/xa"
	"github.com/shardgene/shardgene/shard/move"
)

// Report is the result of [Accept].
type Report struct {
	Loss
	// Genes has those that had moved in the lost time.
	Genes   []move.Repaired `json:"genes,omitempty"`
	Indexes []Index         `json:"indexes,omitempty"`
	// StillRefused names further databases that have gone back. The look-up indexes are mended with the last of them.
	StillRefused []string `json:"still_refused,omitempty"`
}

// Loss is what the other databases can tell of the history that one has lost.
type Loss struct {
	Database string `json:"database"`
	// It has all that it stored up to From, and has lost what it stored from a few seconds later until To, or a few
	// seconds after that. To is zero if no loss is known, and From alone if all is lost.
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to,omitzero"`
	// Accepted is when an earlier run has accepted this loss, or zero.
	Accepted time.Time `json:"accepted,omitzero"`
	Torn     []Torn    `json:"torn,omitempty"`
	// Unlisted is true if further transactions may be torn, of which no other database has a record. That is so for those that
	// the restored database has decided, as home does every checkout, and for those over a day old.
	Unlisted bool `json:"unlisted,omitempty"`
	// Migration is when one ran in the lost time, or zero.
	Migration time.Time `json:"migration,omitzero"`
}

// Torn is an atomic transaction whose part in the restored database is lost.
type Torn struct {
	ID   string    `json:"id"`
	Time time.Time `json:"time"`
	// Kept names the databases that are known to have their parts.
	Kept []string `json:"kept"`
	// Certain is false near the ends of the lost time, where the part may be there after all.
	Certain bool `json:"certain"`
}

// Index is a look-up index that was mended.
type Index struct {
	Name string `json:"name"`
	// Added counts the entries that it lacked.
	Added int `json:"added"`
	// Duplicates has some of the values that two shards now have. While there are any, reads ask all shards.
	Duplicates []Duplicate `json:"duplicates,omitempty"`
}

// Duplicate is a unique value that two shards have.
type Duplicate struct {
	Value  string    `json:"value"`
	Shards [2]string `json:"shards"`
}

func timeOf(milli int64) time.Time {
	if milli == 0 {
		return time.Time{}
	}
	return time.UnixMilli(milli).UTC()
}

// describeLoss describes the database's present loss, or else the last that was accepted.
func (a *acceptance) describeLoss(ctx context.Context) error {
	if err := a.watch.Check(ctx, a.member); a.member.Problem() == nil && err != nil {
		return err
	}
	page := a.member.Page()
	lost := cmp.Or(a.member.Loss(), page.Accepted)
	if lost.Regained {
		lost = history.Loss{}
	}
	a.From, a.To, a.Accepted = timeOf(lost.From), timeOf(lost.To), timeOf(lost.Until)
	members, _ := a.watch.Members()
	latest := slices.MaxFunc(members, func(a, b *witness.Member) int { return cmp.Compare(a.Page().Migrated, b.Page().Migrated) })
	if migrated := latest.Page().Migrated; lost.At != 0 && migrated > page.Migrated {
		a.Migration = timeOf(migrated)
	}
	if lost.At != 0 && a.Topology.Dialect.TwoPhase {
		// The transactions are dated by the instances' clocks, which are taken to agree with this machine's.
		ahead := time.Until(time.UnixMilli(page.Now))
		own := func(milli int64) time.Time { return time.UnixMilli(milli).Add(-ahead) }
		if err := a.findTorn(ctx, xa.Span{From: own(lost.From), To: own(lost.To), Until: own(cmp.Or(lost.Until, page.Now))}); err != nil {
			return err
		}
	}
	if a.Lost != nil {
		a.Lost(a.Loss)
	}
	return nil
}

func (a *acceptance) findTorn(ctx context.Context, lost xa.Span) error {
	var sites xa.Sites
	var restored *xa.Site
	seen := map[string]bool{}
	for _, db := range a.Databases() {
		if identity := a.Topology.Member(db).Page().Identity; !seen[identity] {
			seen[identity], sites = true, append(sites, xa.NewSite(a.Topology, db))
			if a.isRestored(db) {
				restored = sites[len(sites)-1]
			}
		}
	}
	torn, err := sites.Torn(ctx, restored, lost)
	for _, t := range torn {
		a.Torn = append(a.Torn, Torn{ID: string(t.ID), Time: t.At.UTC(), Kept: t.Kept, Certain: t.Certain})
	}
	isAtomic := slices.ContainsFunc(sites, func(s *xa.Site) bool { return s.ID() != "" })
	a.Unlisted = isAtomic && (restored == sites[0] || time.Since(lost.From) > xa.Retention)
	return err
}
