package shard

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// blank is a number that Create fills in.
type blank struct {
	row record
	// nth is its row's place among those of the call.
	nth    int
	column *table.Column
	id     orderno.ID
	text   string
}

// String returns the number as its column has it.
func (b blank) String() string {
	if b.column.Text {
		return b.text
	}
	return b.id.String()
}

// create runs GORM's create callback with the new rows' numbers filled in.
func (c *conn) create(db *gorm.DB, original func(*gorm.DB)) {
	stmt, tables := db.Statement, c.cluster.executor.Schema
	t := tables.Named(stmt.Table)
	if t == nil || !t.Described() || stmt.SQL.Len() > 0 {
		original(db)
		return
	}
	if len(stmt.Selects)+len(stmt.Omits) > 0 {
		defer keepNumbers(stmt, t)()
	}
	// Room for the usual single row.
	blanks, fresh, err := issueNumbers(stmt.Context, c.cluster.generator, &tables.Rules, t, appendRecords(make([]record, 0, 1), stmt), make([]blank, 0, 2))
	if err == nil {
		err = writeNumbers(blanks)
	}
	if err != nil {
		c.session.Tx.Doom(err)
		c.cluster.observer.Done(stmt.Context, &route.Route{Plan: &sqlplan.Plan{Table: t}}, c.cluster.observer.Start(), err)
		_ = db.AddError(err)
		return
	}
	via := c
	_, upserts := stmt.Clauses["ON CONFLICT"]
	if len(t.PerShard) > 0 || tables.HasOld() || upserts {
		own := *c
		own.session.FreshNumbers, own.keepsResult = fresh, true
		if !fresh && len(t.PerShard) > 0 {
			var restore func()
			own.session.NewRows, restore = leaveOutStored(tables, db, t)
			defer restore()
		}
		via, stmt.ConnPool = &own, &own
	}
	original(db)
	if len(blanks) > 0 && blanks[0].row.values != nil {
		_ = db.AddError(writeNumbers(blanks)) // GORM overwrites a map's primary key with its own guess
	}
	if db.Error == nil && len(blanks) > 0 {
		if err := c.correctNumbers(db, t, blanks, via.result); db.AddError(err) != nil {
			c.session.Tx.Doom(err)
		}
	}
	if storedNothing(db.Error) {
		unsetNumbers(blanks) // as an auto-increment id stays zero, and so that the row can be corrected and tried again
	}
	if stmt.Schema == nil && t.AutoID != nil && db.Error == nil && db.RowsAffected > 0 {
		for _, row := range recordsOf(stmt) {
			row.values["@id"] = row.get(t.AutoID).N // where GORM puts the new id of a map without a model
		}
	}
}

// storedNothing is false where the rows may be stored despite the error. Their numbers are then the way to find out.
func storedNothing(err error) bool {
	_, refused := errors.AsType[*RefusalError](err)
	return refused || errors.Is(err, gorm.ErrDuplicatedKey) || errors.Is(err, gorm.ErrForeignKeyViolated) || dialect.RejectsRow(err)
}

func unsetNumbers(blanks []blank) {
	for _, b := range blanks {
		b.row.unset(b.column)
	}
}

func writeNumbers(blanks []blank) error {
	for _, b := range blanks {
		if err := b.row.set(b.column, b.id, b.text); err != nil {
			return err
		}
	}
	return nil
}

// keepNumbers has the numbers inserted whatever Select and Omit say, as an
// auto-increment id would be; and like one, a primary key that they leave out is
// issued anew. It returns the function that undoes the change to the statement.
func keepNumbers(stmt *gorm.Statement, t *table.Table) (restore func()) {
	selects, omits := stmt.Selects, stmt.Omits
	selected, restricted := stmt.SelectAndOmitColumns(true, false)
	for _, column := range t.Carriers {
		if column.Role != table.Number {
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
func issueNumbers(ctx context.Context, gen *orderno.Generator, rules *placement.Rules, t *table.Table, rows []record, blanks []blank) (_ []blank, fresh bool, err error) {
	given, values := false, make([]placement.Scalar, 0, 4)
	blanks = slices.Grow(blanks, len(rows))
	for nth, row := range rows {
		values = row.appendValues(values[:0], t)
		gene, tag, err := geneAndTag(rules, t, row, values)
		if err != nil {
			return nil, false, err
		}
		for i, column := range t.Carriers {
			if column.Role != table.Number {
				continue
			}
			if !values[i].Blank() {
				given = true
				continue
			}
			if gen == nil {
				return nil, false, fault.Refuse(ErrInvalidConfig, t.Name, column.Name+" is zero, and the cluster has no Generator",
					"set Config.Generator, or leave out Config.Layout for numbers that are leased from home")
			}
			var id [1]orderno.ID
			var text string
			err := gen.Fill(ctx, gene, tag, id[:])
			if err == nil && column.Text {
				text, err = rules.NumberText(t, column, id[0])
			}
			if err != nil {
				return nil, false, fmt.Errorf("shard: table %q: no number for %s: %w", t.Name, column.Name, err)
			}
			blanks = append(blanks, blank{row, nth, column, id[0], text})
		}
	}
	return blanks, !given && len(blanks) > 0, nil
}

// geneAndTag finds what a row's new numbers must carry. That its columns agree is checked on the finished SQL.
func geneAndTag(rules *placement.Rules, t *table.Table, row record, values []placement.Scalar) (gene, tag int, err error) {
	gene, err = rules.GeneForNumbers(t, values)
	switch {
	case err != nil:
		return 0, 0, err
	case t.Tag == nil:
		return gene, rules.ParentTag(t, values), nil
	}
	own := row.get(t.Tag)
	if own.Kind == sqlplan.Unknown {
		return 0, 0, fmt.Errorf("%w: table %q: the tag in %s is not an integer", orderno.ErrOutOfRange, t.Name, t.Tag.Name)
	}
	return gene, int(own.N), nil
}

// rehearseCreate stands in for create where a statement is only judged, and so is issued no number.
// It returns the plan to route in the place of the Create's own, and whether all its numbers would be fresh.
func rehearseCreate(tables *placement.Schema, stmt *gorm.Statement, plan *sqlplan.Plan, args []any) (_ *sqlplan.Plan, fresh bool, err error) {
	if plan.Insert == nil || plan.Problem != "" {
		return plan, false, nil
	}
	t, fresh := tables.Named(plan.Insert.Table.Name), true
	for _, row := range recordsOf(stmt) {
		values := row.appendValues(nil, t)
		if _, _, err := geneAndTag(&tables.Rules, t, row, values); err != nil {
			return plan, false, err
		}
		for i, column := range t.Carriers {
			fresh = fresh && (column.Role != table.Number || values[i].Blank())
		}
	}
	plan, err = tables.WithSampleNumbers(plan, args)
	return plan, fresh, err
}
