package index

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/schema"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"gorm.io/gorm"
)

// In a move a shard holds copies of another shard's rows. They may be out of date, and still its unique index counts them.

// explain returns a statement's error, unless that is a duplicate key that may be no true one.
func (w *write) explain(ctx context.Context, err error) error {
	holdsCopies := func(l route.Leg) bool {
		return slices.ContainsFunc(l.Ownership.Marked, func(gene int) bool { return !l.Ownership.Claims(gene) })
	}
	if (!dialect.Duplicate(err) && !errors.Is(err, gorm.ErrDuplicatedKey)) || !slices.ContainsFunc(w.Legs, holdsCopies) {
		return err
	}
	if len(w.Indexed.Rows) > 0 {
		return w.metCopy()
	}
	return cmp.Or(w.checkCopies(ctx), err)
}

// checkCopies refuses a statement that has a unique value which only a copy has any more.
func (w *write) checkCopies(ctx context.Context) error {
	for at, column := range w.Indexed.Table.Lookups {
		record := w.Legs[0].Ownership.Lookup(column.Table, column.Name)
		if record == nil || !record.Unique {
			continue
		}
		var values []driver.Value
		for _, v := range w.Indexed.Values {
			if v.Column == column {
				values = append(values, v.Value)
			}
		}
		var copies []Entry
		err := w.readAgain(ctx, sqlplan.Among(column.Name, values), func(l *route.Leg, values []any, p schema.Placement) {
			if p.Gene >= 0 && !l.Ownership.Claims(p.Gene) {
				copies = append(copies, Entry{Value: w.Schema.Dialect.EntryValue(record.Type, values[at]), Gene: p.Gene})
			}
		})
		for n := 0; n < len(copies) && err == nil; n++ {
			var live bool
			if live, err = w.openFor(w.session, *record).probe(ctx, copies[n], "", forever); err == nil && (!live || (w.Plan.Changes.Tolerant && !w.Plan.Changes.Skips)) {
				err = w.metCopy()
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *write) metCopy() error {
	return fault.Refuse(fault.ErrMoving, w.Table(), "a unique value may have met the copy of a row that another shard owns", "retry it, and run shardgene move prune if the move is done")
}
