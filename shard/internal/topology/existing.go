package topology

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/check"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// checkExisting checks the tables that existed before the cluster. It runs before the catalog is written or
// anything is migrated.
func (t *Topology) checkExisting(ctx context.Context) error {
	databases := map[*site]*check.Database{}
	for _, db := range t.sites {
		if entries, _ := t.Catalog(db.Pool).Entries(ctx); len(entries) > 0 {
			return nil // an interrupted set-up has checked them already
		}
		var err error
		if databases[db], err = t.survey(ctx, db, db.Pool); err != nil {
			return err
		}
	}
	errs := []error{t.checkHome(ctx, false)}
	splits := map[string]split{}
	for _, s := range t.Shards {
		shard := t.describe(s, s.DB.Pool)
		shard.Database, shard.HasGenes = databases[s.site], slices.Contains(t.FirstOwners, s.Name)
		findings, err := t.Checker.Shard(ctx, shard)
		errs = append(errs, check.Err(findings), err)
		for _, stored := range t.Checker.TablesOf(shard) {
			genes, err := stored.Sample(ctx, check.SmallSample)
			if errs = append(errs, err); stored.ByName() {
				errs = append(errs, stored.UniqueIndexes(ctx)) // check.Err leaves that finding out
			}
			if splits[stored.Name] == nil {
				splits[stored.Name] = split{}
			}
			if len(genes) > 0 {
				splits[stored.Name][s.Name] = genes
			}
		}
	}
	for _, of := range t.Checker.Schema.Tables() {
		errs = append(errs, t.checkSplit(of, splits[of.Name]))
	}
	return errors.Join(errs...)
}

// split shows how an existing table's rows are spread. It maps each shard's name to the genes in its sample.
type split map[string][]int

// checkSplit refuses rows that are not on the shard that the config gives their gene to. The remedy depends on
// how they were spread.
func (t *Topology) checkSplit(of *table.Table, found split) error {
	var cause, twice string
	holders := map[int]string{}
	for _, shard := range slices.Sorted(maps.Keys(found)) {
		for _, gene := range found[shard] {
			if owner := t.FirstOwners[gene]; owner != shard && cause == "" {
				cause = fmt.Sprintf("on shard %q it has rows of gene %d, which the config gives to %q", shard, gene, owner)
			}
			if other := holders[gene]; other != "" && twice == "" {
				twice = fmt.Sprintf("it has rows of gene %d on both %q and %q, so it is not split by a power of two that the genes can follow",
					gene, other, shard)
			}
			holders[gene] = shard
		}
	}
	switch {
	case cause == "":
		return nil
	case len(found) == 1:
		return of.Invalid(cause, "start with that shard alone, and split it with shardgene move")
	case twice == "":
		return of.Invalid(cause, fmt.Sprintf("give each shard the genes of its rows, in the config's Genes; the samples have %v", found))
	}
	gene := t.Checker.Schema.RowSQL(of, "").Gene()
	return of.Invalid(twice, fmt.Sprintf("copy all its parts into one table and start with that; "+
		"or into one for each of n shards, where %s %% n is the shard's place in the config. docs/operate/adopting.md shows how", gene))
}
