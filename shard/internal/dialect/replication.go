package dialect

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// This file applies only to a dialect with Abilities.Replicas. Nothing in it needs a privilege.

// Position is a server's replication position: the transactions that it has executed.
type Position struct {
	// Server is the server_uuid, and Database is the connection's current database.
	Server, Database string
	ReadOnly         bool
	// GivesGTIDs is true if each transaction that is committed there gets a GTID.
	GivesGTIDs bool
	Executed   GTIDs
}

// PositionOf reads a server's position with one query.
func PositionOf(ctx context.Context, conn Conn) (p Position, err error) {
	var executed string
	err = One(ctx, conn,
		"SELECT @@server_uuid, COALESCE(DATABASE(), ''), "+isReadOnly+", @@log_bin AND @@gtid_mode = 'ON', @@GLOBAL.gtid_executed",
		&p.Server, &p.Database, &p.ReadOnly, &p.GivesGTIDs, &executed)
	p.Executed = ParseGTIDs(executed)
	return p, err
}

// GTIDs is a set of global transaction ids. Each is a server's uuid, perhaps a tag, and a number.
type GTIDs map[origin][]interval

type origin struct{ server, tag string }

// interval includes both ends. A server never lists two adjacent intervals.
type interval struct{ first, last uint64 }

// ParseGTIDs reads a set as a server prints it: "uuid:1-5:8:tag:1-2,\nuuid:1".
func ParseGTIDs(text string) GTIDs {
	set := GTIDs{}
	for ofServer := range strings.SplitSeq(text, ",") {
		parts := strings.Split(strings.TrimSpace(ofServer), ":")
		from := origin{server: parts[0]}
		for _, part := range parts[1:] {
			low, high, _ := strings.Cut(part, "-")
			first, err := strconv.ParseUint(low, 10, 64)
			if err != nil {
				from.tag = part
				continue
			}
			last, _ := strconv.ParseUint(high, 10, 64) // zero for a single number
			set[from] = append(set[from], interval{first, max(first, last)})
		}
	}
	return set
}

// Contains reports whether s has every transaction of other.
func (s GTIDs) Contains(other GTIDs) bool {
	for from, intervals := range other {
		for _, in := range intervals {
			if !slices.ContainsFunc(s[from], func(own interval) bool { return own.first <= in.first && in.last <= own.last }) {
				return false
			}
		}
	}
	return true
}

// Overlaps reports whether s has any transaction of other.
func (s GTIDs) Overlaps(other GTIDs) bool {
	for from, intervals := range other {
		for _, in := range intervals {
			if slices.ContainsFunc(s[from], func(own interval) bool { return own.first <= in.last && in.first <= own.last }) {
				return true
			}
		}
	}
	return false
}

// From returns the transactions that originated on the server.
func (s GTIDs) From(server string) GTIDs {
	own := maps.Clone(s)
	maps.DeleteFunc(own, func(from origin, _ []interval) bool { return from.server != server })
	return own
}

// WaitsForTable reports whether one of this account's statements in this database is waiting for a table lock.
func WaitsForTable(ctx context.Context, conn Conn) (waits bool, err error) {
	err = One(ctx, conn, "SELECT COUNT(*) > 0 FROM information_schema.processlist "+
		"WHERE state LIKE 'Waiting for table%' AND db = DATABASE() AND user = SUBSTRING_INDEX(USER(), '@', 1)", &waits)
	return waits, err
}

// ReordersCommits reports whether a replica may show a transaction before one that its primary committed earlier.
func ReordersCommits(ctx context.Context, conn Conn) (bool, error) {
	var name, value string
	var parallel, inOrder bool
	// The names began with "slave" before 8.0.26.
	err := Each(ctx, conn, "SHOW GLOBAL VARIABLES WHERE variable_name LIKE '%parallel_workers' OR variable_name LIKE '%preserve_commit_order'",
		nil, []any{&name, &value}, func() error {
			if strings.HasSuffix(name, "workers") {
				parallel = value != "0" && value != "1"
			} else {
				inOrder = value == "ON"
			}
			return nil
		})
	return parallel && !inOrder, err
}

// isReadOnly is SQL for whether the server takes no writes. A reader of Aurora sets only the second variable.
const isReadOnly = "(@@read_only OR @@innodb_read_only)"

// Role is which server an address leads to, and whether that takes writes.
type Role struct {
	Address  string
	ReadOnly bool
}

// RoleOf reads it with a query that waits for no lock.
func RoleOf(ctx context.Context, conn Conn) (r Role, err error) {
	err = One(ctx, conn, "SELECT CONCAT(@@hostname, ':', @@port), "+isReadOnly, &r.Address, &r.ReadOnly)
	return r, err
}

// ofServer matches a rule about the server's own databases, which managed replicas leave out.
var ofServer = regexp.MustCompile(`^(mysql|sys|performance_schema|innodb_memcache)(\.|$)`)

// Filters lists a replica's replication filters, each as its kind and its rule. The account needs REPLICATION CLIENT.
func Filters(ctx context.Context, conn Conn) (filters []string, err error) {
	status, err := conn.QueryContext(ctx, "SHOW REPLICA STATUS")
	if err != nil {
		return nil, err
	}
	defer status.Close()
	names, err := status.Columns()
	values, dest := make([]sql.NullString, len(names)), make([]any, len(names))
	for i := range dest {
		dest[i] = &values[i]
	}
	for err == nil && status.Next() {
		err = status.Scan(dest...)
		for i, name := range names {
			isFilter := strings.HasPrefix(name, "Replicate_") && (strings.Contains(name, "_Do_") || strings.Contains(name, "_Ignore_")) &&
				!strings.HasSuffix(name, "_Ids")
			for rule := range strings.SplitSeq(values[i].String, ",") {
				if isFilter && rule != "" && (strings.Contains(name, "_Do_") || !ofServer.MatchString(rule)) {
					filters = append(filters, strings.ToUpper(name)+" "+rule)
				}
			}
		}
	}
	return filters, errors.Join(err, status.Err())
}
