package check

import (
	"context"
	"errors"
	"fmt"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

func mismatch(shard, remedy, format string, args ...any) error {
	return fault.Refuse(fault.ErrCatalog, "", fmt.Sprintf("shard %q: %s", shard, fmt.Sprintf(format, args...)), remedy)
}

func (c *Checker) oldNumbers(_ context.Context, s *Shard) error {
	if found, ok := errors.AsType[*catalog.Mismatch](s.Record.CheckOld(c.OldBelow, c.Schema.HasOld())); ok {
		return mismatch(s.Name, found.Remedy, "%s", found.Problem)
	}
	return nil
}

func (c *Checker) definitions(_ context.Context, s *Shard) error { return c.Definitions(s) }

// unlistedTables refuses a config that omits a sharded table, and so would read home's table of that name
// instead. If home has no such table, the statements fail anyway.
func (c *Checker) unlistedTables(ctx context.Context, s *Shard) error {
	for _, d := range s.Differences {
		if d.Wanted != "" || s.IsHome || c.Schema.Named(d.Name) != nil {
			continue
		}
		atHome, _ := s.HomeTables() // a start must not depend on home
		if !HasTable(atHome, d.Name) {
			continue
		}
		if found, err := hasRows(ctx, s.Conn, d.Name+s.Suffix); err != nil {
			return err
		} else if found {
			return mismatch(s.Name, "add it to Config.Tables, or drop home's",
				"the table %q has rows here, but this config would read home's table of that name", d.Name)
		}
	}
	return nil
}

// Definitions refuses a table that the catalog has recorded with other gene columns or formats. It needs no Database.
func (c *Checker) Definitions(s *Shard) (err error) {
	for _, d := range s.Differences {
		const differs = "the table %q is recorded as %q, not %q"
		switch {
		case d.Recorded == "", d.AddsFormats():
		case d.LacksFormats() && s.Running: // a running instance may keep its config while a newer one adds formats
		case catalog.WithoutFormats(d.Recorded) == catalog.WithoutFormats(d.Wanted):
			err = errors.Join(err, mismatch(s.Name, "a format is permanent, so correct the config", differs, d.Name, d.Recorded, d.Wanted))
		case d.Wanted != "":
			err = errors.Join(err, mismatch(s.Name, "correct the config, or once all rows obey the new one, delete its row from shardgene_tables",
				differs, d.Name, d.Recorded, d.Wanted))
		case c.Schema.Named(d.Name) == nil && s.IsHome:
			err = errors.Join(err,
				mismatch(s.Name, "add it to Config.Tables", "the table %q is sharded, but this config would read only home's share of it", d.Name))
		}
	}
	return err
}

// Owners refuses a gene that two shards claim, as happens when one is restored from a backup made before a
// move. The records must not have expired. A move marks its genes for longer than a record lasts, so it never
// triggers this error.
func Owners(records []catalog.Record) error {
	claims := map[int]string{}
	for _, record := range records {
		for gene, g := range record.Genes {
			if g.Owner != record.Name || g.State != catalog.Steady {
				continue
			}
			if other := claims[gene]; other != "" {
				return mismatch(record.Name, "run shardgene backup accept with the name of the one that was restored",
					"it and %q both claim gene %d", other, gene)
			}
			claims[gene] = record.Name
		}
	}
	return nil
}
