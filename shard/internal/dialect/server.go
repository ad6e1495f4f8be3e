package dialect

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Server is what the plugin needs to know of a database's server.
type Server struct {
	// Problem says why it cannot hold a shard, with the remedy. It is empty if it can.
	Problem string
	// Address is equal for the databases of one server. It is empty where there is no server.
	Address string
	// Database is the connection's current database.
	Database string
	// Version is as the server gives it, such as "8.4.2".
	Version  string
	ReadOnly bool
	// ManualCommit is true if autocommit is off.
	ManualCommit bool
	// LogsStatements is true if the binary log is on, with binlog_format = STATEMENT.
	LogsStatements bool
	// Strict is true if a value which does not fit its column is an error, and not cut to fit.
	Strict bool
	// FoldsNames is true if tables whose names differ only in case are one table.
	FoldsNames bool
	// LongestRune is the most bytes of UTF-8 that a connection passes as one character: 4, 3 or 1.
	LongestRune int
	// UnsafeCharset is true if the driver must not interpolate arguments, and Injectable if it does all the same.
	UnsafeCharset, Injectable bool
	// ExactText is true if text can be compared byte for byte, as a hashed key must be.
	ExactText bool
	// unites is true from MySQL 8.0.22 on.
	unites bool
}

// ProblemAndRemedy returns the two halves of Problem.
func (s Server) ProblemAndRemedy() (problem, remedy string) {
	problem, remedy, _ = strings.Cut(s.Problem, "; ")
	return problem, remedy
}

// AtLeast reports whether the server's version is the given one or later.
func (s Server) AtLeast(major, minor, patch int) bool {
	var own [3]int
	_, _ = fmt.Sscanf(s.Version, "%d.%d.%d", &own[0], &own[1], &own[2])
	return slices.Compare(own[:], []int{major, minor, patch}) >= 0
}

// Unites reports whether the reads of several tables may be sent to it as one UNION. It accepts nil.
func (s *Server) Unites() bool { return s != nil && s.unites }

// Setting is a setting of a connection.
type Setting struct {
	Name, Value string
	// Effect is equal where two values act alike, as "UTC" and "+00:00" do.
	Effect string
}

// Durability holds the settings that decide whether a commit survives a crash.
type Durability struct {
	// Flush is innodb_flush_log_at_trx_commit.
	Flush string
	// Logs is true if the binary log is on. SyncLog is sync_binlog.
	Logs    bool
	SyncLog string
	// SemiSync is true if semi-synchronous replication is on. Patience is its timeout.
	SemiSync bool
	Patience time.Duration
}

// driverTimes shows how the driver sends and receives times, which depends on its DSN. The query must select
// its two arguments as text, and then a time value.
func driverTimes(ctx context.Context, conn Conn, name, query string) (Setting, error) {
	var winter, summer string
	var returned any
	args := []any{time.Date(2025, time.January, 20, 0, 0, 0, 123456000, time.UTC), time.Date(2025, time.July, 20, 0, 0, 0, 0, time.UTC)}
	err := Each(ctx, conn, query, args, []any{&winter, &summer, &returned}, func() error { return nil })
	_, parsed := returned.(time.Time)
	value := fmt.Sprintf("parseTime=%t, with midnight UTC as %s and %s", parsed, winter, summer)
	return Setting{Name: name, Value: value, Effect: value}, err
}
