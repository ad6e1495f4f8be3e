package topology

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

// Held is the connections that a transaction holds.
type Held interface {
	// Uses tells whether the transaction has a connection to the database, and whether it has written there.
	Uses(db *Database) (joined, wrote bool)
	// Ask runs queries on that connection.
	Ask(db *Database, queries func(dialect.Conn) error) error
}

// View finds the owners of genes for one caller. Held is nil outside a transaction.
type View struct {
	*Topology
	Held Held
}

func (v *View) uses(db *Database) (joined, wrote bool) {
	if v.Held == nil {
		return false, false
	}
	return v.Held.Uses(db)
}

// current returns a shard's unexpired Ownership, and reads it if there is none.
func (v *View) current(ctx context.Context, s *Shard) (o *Ownership, err error) {
	if o := s.Ownership(); o.Fresh() && o.Registered() {
		return o, nil
	}
	if joined, _ := v.uses(s.DB); !joined {
		return v.Refresh(ctx, s)
	}
	// The pool may have no other connection. What the transaction's snapshot shows may be old, so it is not published.
	err = v.Held.Ask(s.DB, func(conn dialect.Conn) (err error) {
		o, err = v.read(ctx, s, conn, false)
		return err
	})
	return o, err
}

// Owner returns the shard that says of itself that it owns the gene, and the Ownership in which it does.
func (v *View) Owner(ctx context.Context, gene int) (*Shard, *Ownership, error) {
	if v.Closed() {
		return nil, nil, fault.ErrClosed
	}
	s := v.lastOwner[gene].Load()
	if o := s.Ownership(); o.Owner(gene) == s.Name && o.likelyFresh() {
		return s, o, nil
	}
	return v.search(ctx, gene, cmp.Or(v.PresumedOwner(gene), s.Name))
}

// search starts at the named shard, and goes on to whichever shard each one names as the owner.
func (v *View) search(ctx context.Context, gene int, name string) (*Shard, *Ownership, error) {
	var previous catalog.Gene
	for hop, deadline := 0, time.Now().Add(v.Timeout); time.Now().Before(deadline); hop++ {
		s, err := v.Named(name)
		if err != nil {
			return nil, nil, fmt.Errorf("the catalog gives gene %d to another shard: %w", gene, err)
		}
		var o *Ownership
		if hop == 0 {
			o, err = v.current(ctx, s)
		} else {
			o, err = v.follow(ctx, s, gene, previous)
		}
		if err != nil {
			return nil, nil, err
		}
		name = o.Owner(gene)
		switch name {
		case s.Name:
			v.lastOwner[gene].Store(s)
			return s, o, nil
		case "":
			return nil, nil, fmt.Errorf("%w: shard %q has no record of gene %d; run cluster.AutoMigrate or MigrateCatalog once with every shard up, or check the shard's DSN",
				fault.ErrCatalog, s.Name, gene)
		}
		previous = o.Genes[gene]
		if hop > len(v.Shards) {
			time.Sleep(10 * time.Millisecond) // two shards name each other, in the middle of a hand-over
		}
	}
	return nil, nil, fmt.Errorf("%w: no shard says that it owns gene %d; see shardgene move status, and run the move again", fault.ErrCatalog, gene)
}

// follow reads the catalog of a shard that another has named, since it may have just got the gene.
// If the mover has handed the gene over but not yet told the target, follow does, so that a dead mover stops no orders.
func (t *Topology) follow(ctx context.Context, s *Shard, gene int, previous catalog.Gene) (*Ownership, error) {
	o, err := t.Refresh(ctx, s)
	if err != nil || !o.Registered() {
		return o, err
	}
	if own := o.Genes[gene]; previous.State != catalog.Gone || own.State != catalog.Incoming || own.Move != previous.Move {
		return o, nil
	}
	bounded, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	_ = t.Catalog(s.DB.Pool).Activate(bounded, s.Name, previous.Move) // an account that only reads waits for another
	return t.Refresh(ctx, s)
}

// PresumedOwner guesses from what was last read. It prefers a shard that claims the gene, then
// the shard named by one that gave the gene away, then one named by any. It is empty if none is.
func (t *Topology) PresumedOwner(gene int) (name string) {
	for _, s := range t.Shards {
		switch o := s.Ownership(); {
		case o.Owner(gene) == s.Name:
			return s.Name
		case o.Owner(gene) != "" && (name == "" || o.Genes[gene].Gave):
			name = o.Owner(gene)
		}
	}
	return name
}

// ConfirmedOwner is Owner for a caller whom the guard will not check afterwards. It asks again if the gene is in a move.
func (t *Topology) ConfirmedOwner(ctx context.Context, gene int) (*Shard, error) {
	v := View{Topology: t}
	s, o, err := v.Owner(ctx, gene)
	if err != nil || (o.Genes[gene].State == catalog.Steady && o.Fresh()) {
		return s, err
	}
	if _, err := t.Refresh(ctx, s); err != nil {
		return nil, err
	}
	s, _, err = v.Owner(ctx, gene)
	return s, err
}

// SortByOwner sorts genes by their shard, and gives one error for each owner that cannot be used.
func (t *Topology) SortByOwner(ctx context.Context, genes []int) (owned map[*Shard][]int, errs []error) {
	owned, failed := map[*Shard][]int{}, map[string]bool{}
	for _, gene := range genes {
		presumed := t.PresumedOwner(gene)
		if failed[presumed] {
			continue
		}
		if s, err := t.ConfirmedOwner(ctx, gene); err != nil {
			failed[presumed], errs = true, append(errs, err)
		} else {
			owned[s] = append(owned[s], gene)
		}
	}
	return owned, errs
}

// AnyShard returns a shard for a statement that no row can match: one whose database
// the transaction has written or joined, or else the one that was last seen alive.
func (v *View) AnyShard(ctx context.Context) (*Shard, error) {
	var inTransaction, alive *Shard
	var latest time.Time
	for _, s := range v.Shards {
		o := s.Ownership()
		if !o.givesGenesTo(s.Name) {
			continue
		}
		if joined, wrote := v.uses(s.DB); wrote || (joined && inTransaction == nil) {
			inTransaction = s
		}
		if s.Up() && o.Expires.After(latest) {
			alive, latest = s, o.Expires
		}
	}
	if s := cmp.Or(inTransaction, alive); s != nil && !v.Closed() {
		return s, nil
	}
	s, _, err := v.Owner(ctx, 0)
	return s, err
}

// Pinned returns the Ownership of a shard that the caller has chosen, and expects to own the sought genes.
// With all, it must also show every gene that has arrived by a move.
func (v *View) Pinned(ctx context.Context, s *Shard, sought []int, all bool) (*Ownership, error) {
	if v.Closed() {
		return nil, fault.ErrClosed
	}
	o, err := v.current(ctx, s)
	if err != nil {
		return nil, err
	}
	outdated := slices.ContainsFunc(sought, func(gene int) bool { return o.Owner(gene) != s.Name })
	var asked string
	for _, gene := range o.Marked {
		if g := o.Genes[gene]; all && g.State == catalog.Incoming && g.Move != asked {
			// This finishes a hand-over that the shard has not heard of. A source that is down does not stop the statement.
			_, _ = v.ConfirmedOwner(ctx, gene)
			outdated, asked = true, g.Move
		}
	}
	if outdated {
		return v.Refresh(ctx, s)
	}
	return o, nil
}
