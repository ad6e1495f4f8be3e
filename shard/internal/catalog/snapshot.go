package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unique"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// Snapshot is what one database's catalog says about all its shards. It is immutable.
//
// Every shard stores a row for every gene, which makes a million rows on 1,024 shards. Most of them only
// repeat the gene's first owner. So a Snapshot holds each shard's own and changed genes, and just one copy of
// the rest.
type Snapshot struct {
	// Missing is true if the database has no catalog.
	Missing bool
	Entries []Entry
	Old     Old

	genes   map[string]map[int]Gene
	hints   []string
	digest  string
	lookups []Lookup
}

// smallCatalog is the number of rows up to which the digest scans all genes, and so notices an owner that was
// edited by hand without a new version. In a larger catalog it uses the index on version, and skips genes that
// never moved.
const smallCatalog = 1024

func (s *Snapshot) isSmall(genes int) bool { return s != nil && len(s.Entries)*genes <= smallCatalog }

// digest returns a short text that differs after any change that an instance or a mover makes. It also reads Old.
func (db DB) digest(ctx context.Context, small bool) (digest, old string, err error) {
	genes := "SELECT '' AS shard, COUNT(*) AS counted, COALESCE(SUM(version), 0) AS versions FROM shardgene_genes WHERE version > 0"
	if small {
		genes += " UNION ALL SELECT shard, SUM(gene + 1), COUNT(*) FROM shardgene_genes WHERE owner = shard GROUP BY shard"
	}
	const entries = "SELECT MIN(name) AS first_name, MAX(suffix) AS last_suffix, COUNT(*) AS shards, " +
		"format, seed, layout, ready, trust_ms, old_below FROM shardgene_shards " +
		"GROUP BY format, seed, layout, ready, trust_ms, old_below"
	var cells [9]string
	var dest []any
	for i := range cells {
		dest = append(dest, &cells[i])
	}
	var rows []string
	err = db.each(ctx, entries+" UNION ALL SELECT g.*, 0, '', '', 0, 0, 0 FROM ("+genes+") g "+
		"UNION ALL SELECT '*', o.*, 0, 0, '', '', 0, 0, 0 FROM ("+oldQuery+") o"+dialect.NoLimit, nil, dest, func() {
		if rows = append(rows, fmt.Sprintf("%q", cells)); cells[0] == wholeCluster {
			old = cells[1]
		}
	})
	slices.Sort(rows)
	return strings.Join(rows, ""), old, err
}

// Read returns the catalog of a layout with that many genes. If nothing has changed since
// known was read, it returns known, after one small query, or two with look-up indexes. known may be nil.
func (db DB) Read(ctx context.Context, genes int, known *Snapshot) (*Snapshot, error) {
	s, err := db.readShards(ctx, genes, known)
	if err != nil {
		return s, err
	}
	return db.withLookups(ctx, s, s != known)
}

func (db DB) readShards(ctx context.Context, genes int, known *Snapshot) (*Snapshot, error) {
	// Read the digest first, so that the next Read notices a change made during the other queries.
	digest, old, digestErr := db.digest(ctx, known.isSmall(genes))
	switch {
	case digestErr == nil && known != nil && !known.Missing && known.digest == digest:
		return known, nil
	case dialect.Unreachable(digestErr):
		return nil, digestErr
	}
	entries, err := db.Entries(ctx)
	if errors.Is(err, ErrMissing) {
		return &Snapshot{Missing: true}, nil
	}
	s := &Snapshot{Entries: entries, digest: digest}
	if err == nil && s.isSmall(genes) != known.isSmall(genes) {
		return db.readShards(ctx, genes, &Snapshot{Entries: entries}) // with the other digest
	}
	if err != nil || len(entries) == 0 || entries[0].Format > Format {
		return s, err // Record refuses a newer format, which may store its genes differently
	}
	if s.Old, err = parseOld(old); err != nil {
		return nil, err
	}
	if s.genes, err = db.ownAndChangedGenes(ctx, genes); err != nil {
		return nil, err
	}
	s.hints, err = db.owners(ctx, genes, "(SELECT MIN(shard) FROM shardgene_genes)")
	return s, err
}

func (db DB) ownAndChangedGenes(ctx context.Context, count int) (map[string]map[int]Gene, error) {
	byShard := map[string]map[int]Gene{}
	var shard string
	var gene int
	var g Gene
	err := db.each(ctx, "SELECT shard, gene, owner, state, peer, move, gave, version FROM shardgene_genes "+
		"WHERE owner = shard OR version > 0 OR state <> '' OR gave <> 0"+dialect.NoLimit, nil,
		[]any{&shard, &gene, &g.Owner, &g.State, &g.Peer, &g.Move, &g.Gave, &g.Version}, func() {
			if byShard[shard] == nil {
				byShard[shard] = map[int]Gene{}
			}
			if gene >= 0 && gene < count {
				byShard[shard][gene] = g
			}
		})
	return byShard, err
}

// Owners returns each gene's owner according to one shard. A name is empty where the shard has no record.
func (db DB) Owners(ctx context.Context, genes int, shard string) ([]string, error) {
	return db.owners(ctx, genes, "?", shard)
}

func (db DB) owners(ctx context.Context, count int, shardSQL string, args ...any) ([]string, error) {
	owners := make([]string, count)
	var gene int
	var owner string
	err := db.each(ctx, "SELECT gene, owner FROM shardgene_genes WHERE shard = "+shardSQL+dialect.NoLimit, args, []any{&gene, &owner}, func() {
		if gene >= 0 && gene < count {
			owners[gene] = unique.Make(owner).Value()
		}
	})
	return owners, err
}
