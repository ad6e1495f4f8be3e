// Package console runs a person's SQL on a cluster, and returns its results as text. It is what shardgene sql runs.
package console

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/session"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/tool"
)

// ErrReadOnly reports a statement that needs Options.Write.
var ErrReadOnly = session.ErrReadOnly

// Options say how to open a console.
type Options struct {
	// Write allows statements that write or lock.
	Write bool
	// Logger is as in shard.Config.
	Logger *slog.Logger
}

// Console is one session, for one goroutine at a time.
type Console struct {
	cluster *tool.Cluster
	session *session.Session
}

// Open starts the file's cluster.
func Open(ctx context.Context, file *config.File, opts Options) (*Console, error) {
	cluster, err := tool.OpenForSQL(ctx, file, opts.Write, opts.Logger)
	if err != nil {
		return nil, err
	}
	s, err := session.New(cluster.Engine, session.Options{ReadOnly: !opts.Write, Stoppable: true})
	if err != nil {
		return nil, errors.Join(err, cluster.Close())
	}
	return &Console{cluster, s}, nil
}

// InTransaction reports whether one is open.
func (c *Console) InTransaction() bool { return c.session.InTransaction() }

// Close rolls an open transaction back.
func (c *Console) Close() error { return errors.Join(c.session.Close(), c.cluster.Close()) }

// Result is what a statement has returned. It must be closed before the next.
type Result struct {
	// Columns is nil if it has no rows.
	Columns []string
	// Changed counts the rows that a write has changed. IDs has the number of each that it has inserted into a sharded table.
	Changed int64
	IDs     []orderno.ID
	// Shards names those that it went to, or home. It is empty if the session itself has answered.
	Shards []string

	rows *session.Rows
	// lines are the rows of an EXPLAIN.
	lines [][]Value
	stop  context.CancelFunc
}

// The server's own EXPLAIN is left for forms such as EXPLAIN FORMAT=TREE.
var explain = regexp.MustCompile(`(?is)^\s*EXPLAIN(?:\s|/\*[^!].*?\*/)+((?:SELECT|WITH|INSERT|REPLACE|UPDATE|DELETE)\b.*|\(.*)`)

// Run runs one statement on as many shards as it needs. If ctx ends, the servers stop it.
func (c *Console) Run(ctx context.Context, statement string) (*Result, error) {
	ctx, stop := context.WithCancel(shard.Stream(shard.Scatter(ctx)))
	if !c.cluster.Config.AtomicCommit {
		ctx = shard.NonAtomicWrites(ctx)
	}
	result, err := &Result{stop: stop}, error(nil)
	if found := explain.FindStringSubmatch(statement); found != nil {
		err = result.explain(c.session.Explain(ctx, found[1]))
	} else {
		err = result.take(c.session.Run(ctx, session.Call{Statement: sqlplan.Statement{SQL: statement}, Either: true, TakesBatches: true,
			Traced: true}))
	}
	if err != nil {
		stop()
		return nil, err
	}
	return result, nil
}

func (r *Result) take(from session.Result, err error) error {
	r.Changed, r.IDs, r.Shards, r.rows = from.Affected, from.IDs, from.Shards, from.Rows
	if err == nil && r.rows != nil {
		r.noteColumns()
	}
	return err
}

func (r *Result) noteColumns() {
	r.Columns = nil
	for _, column := range r.rows.Columns() {
		r.Columns = append(r.Columns, column.Name())
	}
}

func (r *Result) explain(route session.Explained, err error) error {
	line := func(cells ...string) {
		values := make([]Value, len(cells))
		for i, cell := range cells {
			values[i] = Value{Text, cell}
		}
		r.lines = append(r.lines, values)
	}
	r.Columns = []string{"step", "shards", "does"}
	line("all", strings.Join(route.Shards, ", "), "route: "+route.Kind)
	for i, step := range route.Steps {
		line(fmt.Sprint(i+1), strings.Join(step.Shards, ", "), step.SQL)
	}
	return err
}

// Kind is what a value's text stands for.
type Kind int

// The kinds. Bytes are in hexadecimal, after "0x". A Time is a date, a time of day, or both.
const (
	Null Kind = iota
	Text
	Number
	Time
	Bytes
)

// Value is one cell.
type Value struct {
	Kind Kind
	Text string
}

// Next returns the next row, or nil at the end and on an error.
func (r *Result) Next() ([]Value, error) {
	if r.rows == nil {
		if len(r.lines) == 0 {
			return nil, nil
		}
		line := r.lines[0]
		r.lines = r.lines[1:]
		return line, nil
	}
	row, err := r.rows.Next()
	if row == nil {
		return nil, err
	}
	values, text := make([]Value, len(r.Columns)), make([]byte, 0, 64)
	for i, column := range r.rows.Columns() {
		if row[i] == nil {
			continue
		}
		text = session.AppendText(text[:0], row[i], column)
		if values[i].Kind = kindOf(row[i], column); values[i].Kind == Bytes || !utf8.Valid(text) {
			values[i] = Value{Bytes, "0x" + hex.EncodeToString(text)}
		} else {
			values[i].Text = string(text)
		}
	}
	return values, nil
}

func kindOf(value driver.Value, column *sql.ColumnType) Kind {
	switch value.(type) {
	case int64, uint64, float32, float64:
		return Number
	case time.Time:
		return Time
	case string: // SQLite's text, in a column of any type
		return Text
	}
	switch column.DatabaseTypeName() {
	case "DECIMAL", "UNSIGNED BIGINT":
		return Number
	case "DATE", "DATETIME", "TIMESTAMP", "TIME":
		return Time
	case "BINARY", "VARBINARY", "TINYBLOB", "BLOB", "MEDIUMBLOB", "LONGBLOB", "BIT", "GEOMETRY", "VECTOR", "":
		return Bytes
	}
	return Text
}

// NextSet goes on to the next rows of a CALL. It returns false if there are none.
func (r *Result) NextSet() (more bool, err error) {
	if r.rows != nil {
		if more, err = r.rows.NextSet(); more {
			r.noteColumns()
		}
	}
	return more, err
}

// Close does not read the rows that are left.
func (r *Result) Close() {
	if r.stop(); r.rows != nil {
		r.rows.Close()
	}
}
