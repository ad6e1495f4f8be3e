package models

import (
	"database/sql"
	"errors"
	"slices"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/engine"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/send"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// Issued is a number that was issued for a row of a Create.
type Issued struct {
	engine.Number
	row record
	// nth is the row's index among the rows of the call.
	nth    int
	column *table.Column
}

// String returns the number as its column has it.
func (b Issued) String() string {
	if b.column.Text {
		return b.Text
	}
	return b.ID.String()
}

// UnsetNumbers makes the rows blank again.
func UnsetNumbers(issued []Issued) {
	for _, b := range issued {
		b.row.unset(b.column)
	}
}

func writeNumbers(issued []Issued) error {
	for _, b := range issued {
		if err := b.row.set(b.column, b.ID, b.Text); err != nil {
			return err
		}
	}
	return nil
}

// KeepNumbers makes the INSERT include the number columns whatever Select and Omit say, like an auto-increment
// id. Also like one, an auto-increment column that they exclude gets a new number. restore undoes the change to
// the statement.
func KeepNumbers(stmt *gorm.Statement, t *table.Table) (restore func()) {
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

// IssueNumbers fills in each number that a Create's rows leave blank, and appends it to issued.
// fresh is true if all of the rows' numbers were issued here.
func IssueNumbers(stmt *gorm.Statement, e *engine.Engine, s *send.Session, t *table.Table,
	issued []Issued) (_ []Issued, fresh bool, err error) {
	// Room for the usual single row.
	records, values, given := appendRecords(make([]record, 0, 1), stmt), make([]placement.Scalar, 0, 4), false
	issued = slices.Grow(issued, len(records))
	var sought placement.Sought
	for i := 0; t.Inherits && i < len(records); i++ {
		sought = e.Schema.SeekParents(sought, t, records[i].appendValues(values[:0], t))
	}
	parents, err := e.Parents(stmt.Context, s, t, sought)
	if s.Fresh = (route.Fresh{}); err != nil {
		return nil, false, err
	}
	for nth, row := range records {
		values = row.appendValues(values[:0], t)
		e.Schema.Inherit(parents, t, values)
		gene, tag, err := geneAndTag(&e.Schema.Rules, t, row, values)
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
			number, err := e.Issue(stmt.Context, s, engine.Wanted{Table: t, Column: column, Gene: gene, Tag: tag, Rows: len(records) - nth})
			if err != nil {
				return nil, false, err
			}
			issued = append(issued, Issued{number, row, nth, column})
		}
	}
	return issued, !given && len(issued) > 0, writeNumbers(issued)
}

// geneAndTag is Rules.GeneAndTag for a model or a map.
func geneAndTag(rules *placement.Rules, t *table.Table, row record, values []placement.Scalar) (gene, tag int, err error) {
	var own placement.Scalar
	if t.Tag != nil {
		own = row.get(t.Tag)
	}
	return rules.GeneAndTag(t, values, own)
}

// FinishCreate runs after GORM's create callback, and leaves the rows with the numbers that they are stored
// under. tx and result may be nil.
func FinishCreate(db *gorm.DB, e *engine.Engine, tx *txn.Tx, t *table.Table, issued []Issued, result sql.Result) {
	if len(issued) > 0 && issued[0].row.values != nil {
		_ = db.AddError(writeNumbers(issued)) // GORM overwrites a map's primary key with its own guess
	}
	if db.Error == nil && len(issued) > 0 {
		if err := correctNumbers(db, e.Topology, tx, t, issued, result); db.AddError(err) != nil {
			tx.Doom(err)
		}
	}
	if db.Error != nil && storedNothing(db.Error) {
		UnsetNumbers(issued) // as an auto-increment id stays zero, and so that the row can be corrected and tried again
	}
	if db.Statement.Schema == nil && t.AutoID != nil && db.Error == nil && db.RowsAffected > 0 {
		for _, row := range recordsOf(db.Statement) {
			row.values["@id"] = row.get(t.AutoID).N // where GORM puts the new id of a map without a model
		}
	}
}

// storedNothing reports whether the error proves that no row was stored. Otherwise the rows keep their numbers,
// so that the caller can look them up.
func storedNothing(err error) bool {
	return fault.IsRefusal(err) || errors.Is(err, gorm.ErrDuplicatedKey) ||
		errors.Is(err, gorm.ErrForeignKeyViolated) || dialect.RejectsRow(err)
}

// RehearseCreate replaces IssueNumbers in a dry run, where no number is issued. It returns a plan with sample
// numbers to route instead of the Create's own, and whether all numbers would be newly issued.
func RehearseCreate(tables *placement.Schema, stmt *gorm.Statement,
	plan *sqlplan.Plan, args []any, parents placement.Parents) (_ *sqlplan.Plan, fresh bool, err error) {
	if plan.Insert == nil || plan.Problem != "" {
		return plan, false, nil
	}
	t, fresh := plan.Insert.Table, true
	for _, row := range recordsOf(stmt) {
		values := row.appendValues(nil, t)
		tables.Inherit(parents, t, values)
		if _, _, err := geneAndTag(&tables.Rules, t, row, values); err != nil {
			return plan, false, err
		}
		for i, column := range t.Carriers {
			fresh = fresh && (column.Role != table.Number || values[i].Blank())
		}
	}
	plan, err = tables.WithSampleNumbers(plan, args, parents)
	return plan, fresh, err
}
