package shard

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// blank is a number that Create fills in.
type blank struct {
	row    record
	column *sqlplan.Column
	id     orderno.ID
}

// create runs GORM's create callback with the new rows' numbers filled in.
func (c *conn) create(db *gorm.DB, original func(*gorm.DB)) {
	stmt := db.Statement
	t := c.cluster.tableNamed(stmt.Table)
	if t == nil || t.Opaque || stmt.SQL.Len() > 0 {
		original(db)
		return
	}
	if len(stmt.Selects)+len(stmt.Omits) > 0 {
		defer keepNumbers(stmt, t)()
	}
	// Room for the usual single row.
	blanks, fresh, err := c.cluster.issueNumbers(stmt.Context, t, appendRecords(make([]record, 0, 1), stmt), make([]blank, 0, 2))
	if err == nil {
		err = writeNumbers(blanks)
	}
	if err != nil {
		c.doom(err)
		c.cluster.observe(stmt.Context, &route{plan: &sqlplan.Plan{Table: t.Table}}, c.cluster.traceStart(), err)
		_ = db.AddError(err)
		return
	}
	if len(t.perShard) > 0 || c.cluster.cfg.hasOld() {
		own := *c
		own.freshNumbers = fresh
		if !fresh && len(t.perShard) > 0 {
			var restore func()
			own.newRows, restore = c.cluster.leaveOutStored(db, t)
			defer restore()
		}
		stmt.ConnPool = &own
	}
	original(db)
	if db.Error == nil && len(blanks) > 0 {
		if err := checkParentsStored(db, t); err != nil {
			c.doom(err)
			_ = db.AddError(err)
		}
	}

	if _, refused := errors.AsType[*RefusalError](db.Error); refused {
		for _, b := range blanks {
			b.row.unset(b.column) // so that the row can be corrected and tried again
		}
	} else if len(blanks) > 0 && blanks[0].row.values != nil {
		_ = db.AddError(writeNumbers(blanks)) // GORM overwrites a map's primary key with its own guess
	}
	if stmt.Schema == nil && t.autoID != nil && db.Error == nil && db.RowsAffected > 0 {
		for _, row := range recordsOf(stmt) {
			row.values["@id"] = row.get(t.autoID).n // where GORM puts the new id of a map without a model
		}
	}
}

func writeNumbers(blanks []blank) error {
	for _, b := range blanks {
		if err := b.row.set(b.column, b.id); err != nil {
			return err
		}
	}
	return nil
}

// keepNumbers has the numbers inserted whatever Select and Omit say, as an
// auto-increment id would be; and like one, a primary key that they leave out is
// issued anew. It returns the function that undoes the change to the statement.
func keepNumbers(stmt *gorm.Statement, t *table) (restore func()) {
	selects, omits := stmt.Selects, stmt.Omits
	selected, restricted := stmt.SelectAndOmitColumns(true, false)
	for _, column := range t.Carriers {
		if column.Role != sqlplan.Number {
			continue
		}
		if chosen, named := selected[column.Name]; !chosen && (named || restricted) && stmt.Schema != nil {
			if field := stmt.Schema.FieldsByDBName[column.Name]; field != nil && field.AutoIncrement {
				for _, row := range recordsOf(stmt) {
					row.unset(column)
				}
			}
		}
		if len(selects) > 0 {
			stmt.Selects = append(slices.Clip(stmt.Selects), column.Name)
		}
		stmt.Omits = slices.DeleteFunc(slices.Clone(stmt.Omits), func(name string) bool { return namesColumn(stmt, name, column) })
	}
	return func() { stmt.Selects, stmt.Omits = selects, omits }
}

// issueNumbers appends each blank with its number. fresh tells that no row brought one of its own.
func (c *Cluster) issueNumbers(ctx context.Context, t *table, rows []record, blanks []blank) (_ []blank, fresh bool, err error) {
	given, values := false, make([]scalar, 0, 4)
	for _, row := range rows {
		values = row.appendValues(values[:0], t)
		gene, tag, err := c.geneAndTag(t, row, values)
		if err != nil {
			return nil, false, err
		}
		for i, column := range t.Carriers {
			if column.Role != sqlplan.Number {
				continue
			}
			if !values[i].blank() {
				given = true
				continue
			}
			if c.cfg.Generator == nil {
				return nil, false, refuse(ErrInvalidConfig, t.Name, column.Name+" is zero, and the cluster has no Generator",
					"set Config.Generator, or set the number yourself")
			}
			var id [1]orderno.ID
			if err := c.cfg.Generator.Fill(ctx, gene, tag, id[:]); err != nil {
				return nil, false, fmt.Errorf("shard: table %q: no number for %s: %w", t.Name, column.Name, err)
			}
			blanks = append(blanks, blank{row, column, id[0]})
		}
	}
	return blanks, !given && len(blanks) > 0, nil
}

// geneAndTag finds what a row's new numbers must carry. That its columns agree is checked on the finished SQL.
func (c *Cluster) geneAndTag(t *table, row record, values []scalar) (gene, tag int, err error) {
	gene = sqlplan.NoGene
	tagged := false
	for i, column := range t.Carriers {
		s := values[i]
		if column.Role == sqlplan.Number && s.blank() {
			continue
		}
		own, err := c.storedGene(t.Name, column, s)
		if err != nil {
			return 0, 0, err
		}
		if gene < 0 {
			gene = own
		}
		if column.Role == sqlplan.Parent && own >= 0 && !tagged && c.cfg.Layout.TagBits > 0 {
			parent, err := c.cfg.Layout.Decode(orderno.ID(s.n))
			tag, tagged = parent.Tag, err == nil
		}
	}
	if gene < 0 {
		return 0, 0, missingGene(t.Table)
	}
	if t.tag != nil {
		s := row.get(t.tag)
		if s.kind == sqlplan.Unknown {
			return 0, 0, fmt.Errorf("%w: table %q: the tag in %s is not an integer", orderno.ErrOutOfRange, t.Name, t.tag.Name)
		}
		tag = int(s.n)
	}
	return gene, tag, nil
}
