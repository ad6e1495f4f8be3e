package lookupindex

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// taken reports that another gene's row has a unique value. err is the duplicate key at home, or nil if only a
// search has found the row.
type taken struct {
	value any
	err   error
}

func (t *taken) Error() string { return "shard: another shard has the unique value" }
func (t *taken) Unwrap() error { return t.err }

func isTakenError(err error) bool {
	_, is := errors.AsType[*taken](err)
	return is
}

// reworded is a driver's error with the message that one database would have given.
type reworded struct {
	message string
	err     error
}

func (r reworded) Error() string { return r.message }
func (r reworded) Unwrap() error { return r.err }

// asDuplicate turns a *taken into a real duplicate-key error, by making the shard raise one. The caller then
// gets the driver's own error type, with the name of the application's index.
func (w *Write) asDuplicate(ctx context.Context, column *table.Column, err error) error {
	t, is := errors.AsType[*taken](err)
	if !is {
		return err
	}
	key := dialect.UniqueIndex{Name: column.Name}
	keys := w.Topology.UniqueKeys(w.Indexed.Table)
	if i := slices.IndexFunc(keys, func(k dialect.UniqueIndex) bool { return k.IsOn(column.Name) }); i >= 0 {
		key = keys[i]
	}
	statement, message := w.Schema.Dialect.RaiseDuplicate(column.Table, column.Name, key.Name, t.value)
	err = w.session.Tx.Exec(ctx, w.Legs[0].Shard.DB, statement)
	switch {
	case err == nil:
		return fmt.Errorf("%w: the database has not raised a duplicate key for %s.%s", fault.ErrCatalog, column.Table, column.Name)
	case message != "" && dialect.Duplicate(err) && !errors.Is(w.Translate(err), w.ErrDuplicate):
		// An error that the front translates is not wrapped, since it recognizes only the driver's own type.
		return reworded{message, err}
	}
	return err
}
