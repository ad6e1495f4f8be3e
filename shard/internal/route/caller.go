package route

import (
	"context"

	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/replica"
	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// Owners finds the shard that owns a gene. Outside tests and dry runs, it is a *topology.View.
type Owners interface {
	Owner(ctx context.Context, gene int) (*topology.Shard, *topology.Ownership, error)
	// AnyShard returns a shard for a statement that no row can match.
	AnyShard(ctx context.Context) (*topology.Shard, error)
	// Named and Pinned serve a caller who has chosen the shard.
	Named(name string) (*topology.Shard, error)
	Pinned(ctx context.Context, s *topology.Shard, sought []int, all bool) (*topology.Ownership, error)
}

// Caller is what routing needs to know of the handle that a statement came through.
type Caller struct {
	Owners Owners
	// Base gets the statements that name no sharded table. It is home, or the shard of Direct.
	Base pool.Target
	// Direct is set for a Place.DB.
	Direct *Pin
	// ChangedSettings is true in a session or a transaction that has run a statement such as SET.
	ChangedSettings bool
	// Step is set for a step of another statement.
	Step *Step
	// AutoScatter acts like the Scatter hint, unless the context has NoScatter.
	AutoScatter bool
	// Tied is true if the handle is tied to one connection at home, as in db.Connection.
	Tied bool
	// FreshNumbers is true if all numbers in the INSERT were just issued, and NewRows if none of its rows is stored yet.
	FreshNumbers, NewRows bool
	Fresh                 Fresh
}

// Fresh is the short ids that were just issued for an INSERT, in the place of auto-increment ids.
type Fresh struct {
	Column *table.Column
	IDs    []int64
	// Contested is true while a program without the plugin may insert rows too, and so take one of them.
	Contested bool
}

// Pin is a shard that the caller has chosen.
type Pin struct {
	Shard *topology.Shard
	// Only, if not nil, lists the only genes whose rows the caller wants there.
	Only []int
	// Sought lists the genes that the caller expects to find there.
	Sought []int
}

// Hints travel in the context, the one thing that reaches hooks, preloads and the generics API.
type Hints struct {
	Scatter, NoScatter, NonAtomic, CommitAtHome, Patient, Stream, Consistent bool
	// If Pinned is true, statements go to Shard. Genes, if not nil, limits them to those genes.
	Pinned bool
	Shard  string
	Genes  []int
	// Replica lets plain reads go to replicas. Writes is shared by all contexts that derive from the first with
	// that hint.
	Replica bool
	Writes  *replica.Writes
	// Call is set while GORM runs a query that has preloads.
	Call *replica.Call
	// Resolving marks the statements that a Resolver runs through the application.
	Resolving bool
}

type hintsKey struct{}

// HintsOf returns the context's hints.
func HintsOf(ctx context.Context) Hints {
	h, _ := ctx.Value(hintsKey{}).(Hints)
	return h
}

// HasHints reports whether any were given.
func HasHints(ctx context.Context) bool { return ctx.Value(hintsKey{}) != nil }

// In returns a copy of ctx with its hints replaced by h.
func (h Hints) In(ctx context.Context) context.Context { return context.WithValue(ctx, hintsKey{}, h) }

// Primary returns a context whose reads go to no replica.
func Primary(ctx context.Context) context.Context {
	h := HintsOf(ctx)
	h.Replica = false
	return h.In(ctx)
}
