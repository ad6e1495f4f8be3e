package migrate

import (
	"fmt"
	"maps"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/table"
)

// split is how the rows of a table that is older than the cluster are spread: for each shard's name, the genes in its sample.
type split map[string][]int

// checkSplit refuses rows that are not on the shard that the config gives their gene to. The remedy depends on how they were spread.
func (i Inspector) checkSplit(t *table.Table, found split) error {
	var cause, twice string
	holders := map[int]string{}
	for _, shard := range slices.Sorted(maps.Keys(found)) {
		for _, gene := range found[shard] {
			if owner := i.Topology.FirstOwners[gene]; owner != shard && cause == "" {
				cause = fmt.Sprintf("on shard %q it has rows of gene %d, which the config gives to %q", shard, gene, owner)
			}
			if other := holders[gene]; other != "" && twice == "" {
				twice = fmt.Sprintf("it has rows of gene %d on both %q and %q, so it is not split by a power of two that the genes can follow", gene, other, shard)
			}
			holders[gene] = shard
		}
	}
	switch {
	case cause == "":
		return nil
	case len(found) == 1:
		return t.Invalid(cause, "start with that shard alone, and split it with shardgene move")
	case twice == "":
		return t.Invalid(cause, fmt.Sprintf("give each shard the genes of its rows, in the config's Genes; the samples have %v", found))
	}
	gene := i.Schema.GeneSQL(t, "")
	return t.Invalid(twice, fmt.Sprintf("copy all its parts into one table and start with that; or into one for each of n shards, where %s %% n is the shard's place in the config. docs/operate/adopting.md shows how", gene))
}
