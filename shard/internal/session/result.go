package session

import (
	"database/sql"
	"database/sql/driver"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/send"
)

// Result is what a statement has returned.
type Result struct {
	// Rows is nil if it has none.
	Rows               *Rows
	Affected, InsertID int64
	// NoID says why there is no last insert id, where a caller would expect one.
	NoID error
	// IDs has the number of each row that was inserted into a sharded table. It is nil if some may have met stored rows instead.
	IDs []orderno.ID
	// Shards names those that a traced statement has reached, or home.
	Shards []string
}

// note takes in a write's result. Either argument may be nil.
func (r *Result) note(result sql.Result, in *send.Inserted) {
	if result != nil {
		r.Affected, _ = result.RowsAffected()
		r.InsertID, _ = result.LastInsertId()
	}
	if in == nil || in.IDs == nil {
		return
	}
	if !in.MayMeet {
		r.IDs = in.IDs
	}
	switch {
	case !in.IsKey || result == nil:
	case len(in.IDs) > 1 && in.Issued:
		r.InsertID, r.NoID = 0, unsupported("the ids of several new rows are not consecutive", "collect them with shardsql.CollectIDs")
	case len(in.IDs) > 1:
	case !in.MayMeet:
		r.InsertID = int64(in.IDs[0])
	case in.ReportsMet && in.Reported != 0:
		r.InsertID = in.Reported
	case r.Affected == 1 && (in.ReportsMet || in.Skips || in.Reported == int64(in.IDs[0])):
		r.InsertID = int64(in.IDs[0])
	default:
		r.InsertID = 0
	}
}

// Rows is a cursor over one result set after another.
type Rows struct {
	rows.Cursor
	// open is nil for rows in memory. from names the database if they are its driver's own.
	open *sql.Rows
	from string
}

func newRows(open *sql.Rows, from string) (*Rows, error) {
	cursor, err := rows.CursorOf(open)
	if err != nil {
		return nil, err
	}
	return &Rows{cursor, open, from}, nil
}

// Next implements rows.Cursor.
func (r *Rows) Next() ([]driver.Value, error) {
	row, err := r.Cursor.Next()
	if err != nil && r.from != "" && dialect.Unreachable(err) {
		err = fault.OnShard(r.from, err)
	}
	return row, err
}

// NextSet goes on to the next result set, of which CALL may have several. It returns false if there is none.
func (r *Rows) NextSet() (bool, error) {
	if r.open == nil {
		return false, nil
	}
	if !r.open.NextResultSet() {
		return false, r.open.Err()
	}
	next, err := rows.CursorOf(r.open)
	if err == nil {
		r.Cursor = next
	}
	return err == nil, err
}
