package backup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// A dump's snapshot lies somewhere between two positions of the binary log, a few milliseconds apart. A replay starts at the
// first, so it may repeat changes that the dump already has: the overlap. With --idempotent that is harmless, unless:
//
//   - the table has no key, so its rows would double;
//   - a foreign key acts on the table's changes, since a repeated insert first deletes its row;
//   - an update changes a unique key, since a repeated change can then meet the wrong row.
//
// A moment with such an overlap is given up for another.

// errNoReplay is why no other moment would do.
var errNoReplay = errors.New("the log cannot be used")

// start returns a position from which to replay onto a snapshot that is taken next. A transaction is logged before it is
// visible, and a server commits in the log's order. So once a later write has returned, all before the position are visible.
// The exception is a prepared branch. Ours have ended, and inDoubt tells of others.
func (l binaryLog) start(ctx context.Context) (at Position, inDoubt bool, err error) {
	if at, err = l.position(ctx); err != nil {
		return at, false, err
	}
	var id string
	err = dialect.Each(ctx, l.pool, "XA RECOVER", nil, []any{new(int), new(int), new(int), &id}, func() error {
		inDoubt = inDoubt || !strings.HasPrefix(id, "sg1-")
		return nil
	})
	if err == nil || dialect.Denied(err) {
		err = execAll(ctx, l.pool, "UPDATE "+history.TableName+" SET version = version + 1 WHERE id = 1")
	}
	if dialect.NoSuchTable(err) {
		err = nil // a store that nothing has used
	}
	return at, inDoubt, err
}

// overlap checks the rows that mysqlbinlog --verbose prints.
type overlap struct {
	// fragile has the tables of which no change can be repeated. keys has "TABLE @N" for the Nth column, if a unique key has it.
	fragile, keys []string
	// unsafe is the first table with a change that cannot be repeated.
	unsafe string

	// table is that of the current row. before has its columns before an update, and is nil for another change.
	table  string
	before map[string]string
}

var (
	rowStart  = regexp.MustCompile("^### (INSERT INTO|UPDATE|DELETE FROM) `.*`\\.`(.*)`\n")
	rowColumn = regexp.MustCompile(`^###   (@\d+)=`)
)

func (o *overlap) take(line []byte) error {
	if row := rowStart.FindSubmatch(line); row != nil {
		if o.table, o.before = string(row[2]), nil; bytes.Equal(row[1], []byte("UPDATE")) {
			o.before = map[string]string{}
		}
		if slices.Contains(o.fragile, o.table) {
			o.unsafe = cmp.Or(o.unsafe, o.table)
		}
	} else if column := rowColumn.FindSubmatch(line); column != nil && o.before != nil {
		n := string(column[1])
		if old, seen := o.before[n]; seen && old != string(line) && slices.Contains(o.keys, o.table+" "+n) {
			o.unsafe = cmp.Or(o.unsafe, o.table)
		}
		o.before[n] = string(line)
	}
	return nil
}

// unsafeOverlap says why the changes around a dump's snapshot cannot be repeated, or returns "".
func unsafeOverlap(ctx context.Context, db *database, d *dump) (why string, err error) {
	const (
		columns = " FROM information_schema.columns WHERE table_schema = DATABASE()"
		unique  = " FROM information_schema.statistics WHERE table_schema = DATABASE() AND non_unique = 0"
	)
	switch {
	case d.inDoubt:
		return fmt.Sprintf("another program had an XA transaction prepared on the server of %q", db.names[0]), nil
	case d.from.File != d.to.File:
		return fmt.Sprintf("the server of %q began a new log", db.names[0]), nil
	case findProgram("mysqlbinlog") != nil:
		return "", fmt.Errorf("%w without mysqlbinlog; put it on PATH", errNoReplay)
	}
	var o overlap
	var rounded []string
	for list, query := range map[*[]string]string{
		// An index on an expression names no column.
		&o.fragile: "SELECT table_name" + columns + " GROUP BY table_name HAVING SUM(column_key = 'PRI') = 0" +
			" UNION SELECT table_name" + unique + " AND column_name IS NULL UNION SELECT referenced_table_name" +
			" FROM information_schema.referential_constraints WHERE unique_constraint_schema = DATABASE()" +
			" AND (delete_rule NOT IN ('RESTRICT', 'NO ACTION') OR update_rule NOT IN ('RESTRICT', 'NO ACTION'))",
		&o.keys: "SELECT CONCAT(table_name, ' @', ordinal_position)" + columns +
			" AND (table_name, column_name) IN (SELECT table_name, column_name" + unique + ")",
		&rounded: "SELECT table_name" + columns + " GROUP BY table_name HAVING SUM(data_type = 'float' AND column_key = 'PRI') > 0" +
			" OR (SUM(data_type = 'float') > 0 AND SUM(column_key = 'PRI') = 0)",
	} {
		if *list, err = texts(ctx, db.pool, query); err != nil {
			return "", err
		}
	}
	if len(rounded) > 0 {
		return "", fmt.Errorf("%w: it finds the rows of %q by a FLOAT, which the dump rounds; give that table another key",
			errNoReplay, rounded[0])
	}
	read, err := newClient(ctx, db, "mysqlbinlog", "--read-from-remote-server", "--verbose", "--base64-output=DECODE-ROWS",
		"--database="+db.page.Database, fmt.Sprint("--start-position=", d.from.Offset), fmt.Sprint("--stop-position=", d.to.Offset), d.from.File)
	if err != nil {
		return "", err
	}
	rows, err := read.StdoutPipe()
	if err == nil {
		err = read.start()
	}
	if err != nil {
		return "", err
	}
	read.connect()
	if err := cmp.Or(eachLine(rows, o.take), read.wait()); err != nil {
		return "", cmp.Or(ctx.Err(), fmt.Errorf("%w: %w; grant its account REPLICATION SLAVE", errNoReplay, err))
	}
	if o.unsafe != "" {
		why = fmt.Sprintf("the table %q of %q was changed in a way that a replay cannot repeat", o.unsafe, db.names[0])
	}
	return why, nil
}
