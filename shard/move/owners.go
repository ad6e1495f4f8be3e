package move

import (
	"cmp"
	"crypto/rand"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/catalog"
)

// ruling is who owns one gene after a restore, and which records must change for that.
type ruling struct {
	gene  int
	owner *shardState
	// outcome is empty if the owner's own record was right.
	outcome Outcome
	records map[*shardState]catalog.Gene
}

// restore is the shards' catalogs, of which some have gone back in time.
type restore struct {
	shards []*shardState
	// restored are being repaired. doubted are those too, and any others that have lost history.
	restored, doubted []*shardState
}

func (r restore) named(name string) *shardState {
	if i := slices.IndexFunc(r.shards, func(s *shardState) bool { return s.Name == name }); i >= 0 {
		return r.shards[i]
	}
	return nil
}

// latest returns the shard with the highest version of the gene among those that pass the test, or nil.
func (r restore) latest(gene int, is func(*shardState) bool) (found *shardState) {
	for _, s := range r.shards {
		if is(s) && (found == nil || s.genes[gene].Version > found.genes[gene].Version) {
			found = s
		}
	}
	return found
}

// rule decides a gene. hint is its owner according to any one shard.
func (r restore) rule(gene int, hint string) (ruling, error) {
	owner, outcome, err := r.ownerOf(gene, hint)
	if err != nil {
		return ruling{}, err
	}
	ruled := ruling{gene: gene, owner: owner, outcome: outcome, records: map[*shardState]catalog.Gene{}}
	newest := r.latest(gene, func(*shardState) bool { return true }).genes[gene].Version
	for _, s := range r.shards {
		was, known := s.genes[gene]
		g, isRestored := was, slices.Contains(r.restored, s)
		switch {
		case s == owner && outcome != "" && (isRestored || !slices.Contains(r.doubted, s)):
			g = catalog.Gene{Owner: s.Name, Version: newest}
		case s == owner && g.State == catalog.Copying && (isRestored || slices.Contains(r.restored, r.named(g.Peer))):
			g.State = catalog.Steady // the copy or its change log has a hole
		case s == owner || !isRestored:
		case s.owns(gene):
			// Its version stays low, so that its old rows never pass for the latest.
			g = catalog.Gene{Owner: owner.Name, State: catalog.Gone, Peer: owner.Name, Gave: true, Version: g.Version}
			ruled.outcome = cmp.Or(ruled.outcome, OutcomeMovedAway)
		case g.State == catalog.Incoming && (g.Owner != owner.Name || owner.genes[gene].Move == g.Move):
			g.Owner, g.Peer, g.Move = owner.Name, owner.Name, rand.Text() // which makes it an abandoned move
		case known || newest > 0:
			g.Owner = owner.Name
		}
		if g != was {
			g.Version++
			ruled.records[s] = g
		}
	}
	return ruled, nil
}

// ownerOf returns the shard that has the gene's latest rows.
func (r restore) ownerOf(gene int, hint string) (*shardState, Outcome, error) {
	isSound := func(s *shardState) bool { return !slices.Contains(r.doubted, s) }
	// A target that has not recorded its hand-over yet will do so by itself.
	isHandedOver := func(s *shardState) bool {
		g, source := s.genes[gene], r.named(s.genes[gene].Peer)
		return g.State == catalog.Incoming && source != nil && source.genes[gene].State == catalog.Gone && source.genes[gene].Move == g.Move
	}
	if s := r.latest(gene, func(s *shardState) bool { return isSound(s) && (s.owns(gene) || isHandedOver(s)) }); s != nil {
		return s, "", nil
	}
	claimer := r.latest(gene, func(s *shardState) bool { return s.owns(gene) })
	giver := r.latest(gene, func(s *shardState) bool { return s.genes[gene].Gave })
	if giver != nil && (claimer == nil || givesLater(giver.genes[gene], claimer.genes[gene])) {
		hint = giver.genes[gene].Owner
	} else if claimer != nil {
		return claimer, "", nil
	}
	if hint != "" && r.named(hint) == nil {
		return nil, "", refuse("gene %d was last with the shard %q, which the config does not list; add it", gene, hint)
	}
	holder := r.latest(gene, func(s *shardState) bool { return s.genes[gene].State == catalog.Gone })
	switch last := r.named(hint); {
	case holder != nil && (claimer == nil || givesLater(holder.genes[gene], claimer.genes[gene])):
		return holder, OutcomeTakenBack, nil
	case claimer != nil:
		return claimer, OutcomeOlderRows, nil
	case last != nil && !isSound(last):
		return last, OutcomeNoRows, nil
	}
	return r.restored[0], OutcomeNoRows, nil
}

// givesLater reports whether one shard gave the gene away after the other came to claim it. Catalogs from before versions
// rose from owner to owner are told by the move that they share.
func givesLater(giver, claimer catalog.Gene) bool {
	isItsTarget := giver.Move != "" && giver.Move == claimer.Move && claimer.State == catalog.Steady
	return giver.Version > claimer.Version && !isItsTarget
}
