package move

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/catalog"
)

// copyOfGene is one shard's record of gene 0, and the time of the latest whole set of rows that it has. That is -1 for none.
type copyOfGene struct {
	catalog.Gene
	rows int
}

// randomPast makes the changes that movers would, and returns all shards' copies after each.
func randomPast(random *rand.Rand, names []string) (past []map[string]copyOfGene) {
	now, owner := map[string]copyOfGene{}, names[0]
	for _, name := range names {
		now[name] = copyOfGene{catalog.Gene{Owner: owner}, -1}
	}
	change := func(name string, do func(*copyOfGene)) {
		c := now[name]
		do(&c)
		c.Version++
		now[name] = c
		for name, c := range now {
			if c.Owner == name { // the owner keeps writing
				c.rows = len(past)
				now[name] = c
			}
		}
		past = append(past, maps.Clone(now))
	}
	change(owner, func(c *copyOfGene) { c.Version-- })
	for n := range 1 + random.IntN(5) {
		source, target, id := owner, names[random.IntN(len(names))], fmt.Sprint("move", n)
		if now[target].State == catalog.Gone {
			change(target, func(c *copyOfGene) { c.State, c.rows = catalog.Steady, -1 })
		}
		if source == target {
			continue
		}
		change(target, func(c *copyOfGene) {
			c.State, c.Owner, c.Peer, c.Move, c.Version = catalog.Incoming, source, source, id, max(c.Version, now[source].Version+stepsOnSource)
		})
		change(source, func(c *copyOfGene) { c.State, c.Peer, c.Move = catalog.Copying, target, id })
		if random.IntN(4) == 0 {
			change(source, func(c *copyOfGene) { c.State = catalog.Steady })
			change(target, func(c *copyOfGene) { c.State = catalog.Steady })
			continue
		}
		change(source, func(c *copyOfGene) { c.State, c.Owner, c.Gave = catalog.Gone, target, true })
		change(target, func(c *copyOfGene) { c.State, c.Owner, c.Gave = catalog.Steady, target, false })
		if owner = target; random.IntN(2) == 0 {
			change(source, func(c *copyOfGene) { c.State, c.rows = catalog.Steady, -1 })
		}
	}
	return past
}

func TestAfterAnyRestoreAGeneGoesToItsLatestRows(t *testing.T) {
	names := []string{"a", "b", "c"}
	for seed := range uint64(20_000) {
		random := rand.New(rand.NewPCG(seed, 1))
		past := randomPast(random, names)
		present := random.IntN(len(past))
		var r restore
		rows, latest, unannounced := map[string]int{}, -1, false
		lost := random.Perm(len(names))[:1+random.IntN(2)]
		for i, name := range names {
			s, c := &shardState{Name: name, genes: map[int]catalog.Gene{}}, past[present][name]
			if r.shards = append(r.shards, s); slices.Contains(lost, i) {
				c, r.doubted = past[random.IntN(present+1)][name], append(r.doubted, s)
			}
			if c.Version > 0 || c.Owner == name {
				s.genes[0] = c.Gene
			}
			rows[name], latest = c.rows, max(latest, c.rows)
		}
		// The restored shards are accepted one after the other.
		var ruled ruling
		for len(r.doubted) > 0 {
			var err error
			r.restored = r.doubted[:1]
			ruled, err = r.rule(0, names[0])
			require.NoError(t, err)
			for s, g := range ruled.records {
				s.genes[0] = g
			}
			again, err := r.rule(0, names[0])
			require.NoError(t, err)
			require.Empty(t, again.records, "seed %d: a second run has nothing to do", seed)
			r.doubted = r.doubted[1:]
		}
		var owners []string
		for _, s := range r.shards {
			g := s.genes[0]
			if source := r.named(g.Peer); g.State == catalog.Incoming && source.genes[0].State == catalog.Gone && source.genes[0].Move == g.Move {
				unannounced, owners = true, append(owners, s.Name)
			} else if s.owns(0) {
				owners = append(owners, s.Name)
			}
		}
		require.Equal(t, []string{ruled.owner.Name}, owners, "seed %d", seed)
		if !unannounced { // such a target has its source's rows
			require.Equal(t, latest, rows[ruled.owner.Name], "seed %d", seed)
		}
	}
}
