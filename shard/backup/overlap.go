package backup

import (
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
//   - an update follows an insert. The repeated insert can remove or bring back a row whose key that update has changed.
//
// A moment with such an overlap is given up for another.

// start returns a position from which to replay onto a snapshot that is taken next. A transaction is logged before it is
// visible, and a server commits in the log's order. So once a later write has returned, all before the position are visible.
func (l binaryLog) start(ctx context.Context) (Position, error) {
	at, err := l.position(ctx)
	if err == nil {
		err = execAll(ctx, l.pool, "UPDATE "+history.TableName+" SET version = version + 1 WHERE id = 1")
	}
	if dialect.NoSuchTable(err) {
		err = nil // a store that nothing has used
	}
	return at, err
}

var (
	// tableEvent matches the description of an event that names a table, or that changes its rows.
	tableEvent = regexp.MustCompile(`^table_id: (\d+)(?: \((.*)\))?`)
	errEnough  = errors.New("enough events")
)

// eventsPerQuery keeps a server from sending all that was logged after the overlap.
const eventsPerQuery = 10_000

// unsafeOverlap says why the changes between the positions cannot be repeated, or returns "".
func (l binaryLog) unsafeOverlap(ctx context.Context, from, to Position) (why string, err error) {
	fragile, err := texts(ctx, l.pool, "SELECT table_name FROM information_schema.columns WHERE table_schema = DATABASE() "+
		"GROUP BY table_name HAVING SUM(column_key = 'PRI') = 0 UNION ALL SELECT referenced_table_name "+
		"FROM information_schema.referential_constraints WHERE unique_constraint_schema = DATABASE() "+
		"AND (delete_rule NOT IN ('RESTRICT', 'NO ACTION') OR update_rule NOT IN ('RESTRICT', 'NO ACTION'))")
	if err != nil {
		return "", err
	}
	tables, inserted := map[string]string{}, map[string]bool{}
	var at, end int64
	var kind, info string
	query := fmt.Sprintf("SHOW BINLOG EVENTS IN '%s' FROM %d LIMIT %d", strings.ReplaceAll(from.File, "'", "''"), from.Offset, eventsPerQuery)
	err = dialect.Each(ctx, l.pool, query, nil, []any{new(string), &at, &kind, new(string), &end, &info}, func() error {
		event := tableEvent.FindStringSubmatch(info)
		switch {
		case at >= to.Offset:
			return errEnough
		case event == nil:
		case kind == "Table_map":
			// Our own tables have no further unique key, and their keys never change.
			if table, here := strings.CutPrefix(event[2], l.Schema+"."); here && !strings.HasPrefix(strings.TrimPrefix(table, "_"), "shardgene_") {
				tables[event[1]] = table
			}
		case tables[event[1]] != "":
			table := tables[event[1]]
			if slices.Contains(fragile, table) || (inserted[table] && strings.HasPrefix(kind, "Update")) {
				why = fmt.Sprintf("the table %q of %q was changed in a way that a replay cannot repeat", table, l.Database)
			}
			inserted[table] = inserted[table] || strings.HasPrefix(kind, "Write")
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	if why == "" && (from.File != to.File || max(end, from.Offset) < to.Offset) {
		why = fmt.Sprintf("the binary log of %q grew too fast to be checked", l.Database)
	}
	return why, err
}
