package dialect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shardgene/shardgene/internal/history"
)

// MySQL returns the dialect of MySQL 5.7 and later.
func MySQL() *Dialect {
	return &Dialect{
		Name: "mysql",
		Syntax: Syntax{
			HashComments: true, SpaceAfterDashes: true, Variables: true, DoubleQuotedStrings: true, Backslashes: true,
			DigitNames: true, PipesMeanOr: true, DeleteWithoutAlias: true,
		},
		Behavior: Behavior{
			DDLCommits: true, HiddenDigits: true, TypedResults: true, CutsNames: true,
			LosesConditions: true, AssignsInTurn: true, TimeZones: true, InsertIDQuery: "SELECT LAST_INSERT_ID()",
			TakeSnapshot: "START TRANSACTION WITH CONSISTENT SNAPSHOT",
			BeforePauses: "SET @shardgene_timeout = @@net_write_timeout, net_write_timeout = 86400",
			AfterPauses:  "SET net_write_timeout = @shardgene_timeout, @shardgene_timeout = NULL",
		},
		DDL: DDL{
			TableOptions: " ENGINE=InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin", ExactCollation: exactCollation,
			GlobalConstraintNames: true, AlterAddsIndex: true, UpdateLimit: true,
			BytesType: "BINARY",
			// While DDL waits for its table, every read of that table waits behind it.
			BeforeDDL: []string{"SET lock_wait_timeout = 5"},
		},
		Abilities: Abilities{RowLocks: true, Fence: true, TwoPhase: true, Networked: true, Replicas: true, StopsClock: true},
		Aggregation: Aggregation{
			Sample: "ANY_VALUE(%s)", AsCount: "CAST(COALESCE(%s, 0) AS SIGNED)", AsWeight: "CAST(%s AS DECIMAL(20, 0))", AverageSum: "SUM",
			Unrounded: unrounded, Never: "CONNECTION_ID() < 0",
		},
		engine: mysql{},
	}
}

const unrounded = "(%s) + 0.000000000000000000000000000000"

type mysql struct{}

func (mysql) KeepExisting(column string) string {
	return "ON DUPLICATE KEY UPDATE " + column + " = " + column
}

func (mysql) Index(name, _, column string) (inline string, separate []string) {
	return ", KEY " + name + " (" + column + ")", nil
}

func (mysql) InMemory(string) bool { return false }

func (mysql) Order(typeName string) Order {
	switch strings.TrimPrefix(typeName, "UNSIGNED ") {
	case "TINYINT", "SMALLINT", "MEDIUMINT", "INT", "BIGINT", "YEAR", "DECIMAL", "DOUBLE", "NULL":
		return ByNumber
	case "BINARY", "VARBINARY", "BIT":
		return ByBytes
	case "TIME":
		return ByDuration
	case "TIMESTAMP":
		return ByInstant
	case "DATE", "DATETIME":
		return ByCalendar
	case "CHAR", "VARCHAR", "TEXT", "TINYTEXT", "MEDIUMTEXT", "LONGTEXT", "ENUM", "SET":
		return ByCollation
	}
	return Unsortable
}

func (mysql) Identity(ctx context.Context, conn Conn) (identity string, err error) {
	err = One(ctx, conn, "SELECT "+history.MySQLIdentity, &identity)
	return identity, err
}

func (mysql) IsCalled(identity, name string) bool {
	parts := strings.SplitN(identity, "/", 4)
	return parts[len(parts)-1] == name
}

func (mysql) Server(ctx context.Context, conn Conn) (s Server, err error) {
	var autocommit bool
	var completion, mode, client, connection string
	err = One(ctx, conn, "SELECT CONCAT(@@hostname, ':', @@port), COALESCE(DATABASE(), ''), VERSION(), "+
		isReadOnly+", @@log_bin AND @@binlog_format = 'STATEMENT', "+
		"@@autocommit, @@completion_type, @@sql_mode, @@lower_case_table_names > 0, @@character_set_client, @@character_set_connection",
		&s.Address, &s.Database, &s.Version, &s.ReadOnly, &s.LogsStatements, &autocommit, &completion, &mode, &s.FoldsNames, &client, &connection)
	s.Strict, s.ExactText, s.unites = strings.Contains(mode, "STRICT_"), s.AtLeast(8, 0, 17), s.AtLeast(8, 0, 22)
	s.LongestRune, s.ManualCommit = min(longestRune(client), longestRune(connection)), !autocommit
	if s.UnsafeCharset = NamesUnsafeCharset(client); s.UnsafeCharset && err == nil {
		s.Injectable, err = interpolates(ctx, conn)
	}
	switch {
	case s.Injectable:
		s.Problem = "its connections use " + client + ", in which the driver cannot escape text; add interpolateParams=false to its DSN"
	case strings.Contains(s.Version, "MariaDB") || !s.AtLeast(5, 6, 0):
		s.Problem = fmt.Sprintf("its server is %s, and shards need MySQL 5.7 or later, not MariaDB; move the shard to MySQL", s.Version)
	case !autocommit:
		s.Problem = "autocommit is off, so a statement outside a transaction would never be committed; add autocommit=1 to its DSN"
	case completion == "CHAIN":
		s.Problem = "completion_type is CHAIN, so a statement after a transaction would never be committed; add completion_type=0 to its DSN"
	}
	return s, err
}

func longestRune(charset string) int {
	switch charset {
	case "utf8mb4", "binary":
		return 4
	case "utf8", "utf8mb3":
		return 3
	}
	return 1
}

func (mysql) Settings(ctx context.Context, conn Conn) ([]Setting, error) {
	// Compare time zones by their offsets, not their names: SYSTEM differs between
	// servers, and one zone has many names.
	var samples []string
	for year := 2000; year < 2038; year++ {
		for month := time.January; month <= time.December; month++ {
			samples = append(samples, fmt.Sprintf("FROM_UNIXTIME(%d)", time.Date(year, month, 20, 0, 0, 0, 0, time.UTC).Unix()))
		}
	}
	settings := []Setting{{Name: "time_zone"}}
	query := "SELECT CRC32(CONCAT(" + strings.Join(samples, ", ") +
		")), IF(@@time_zone = 'SYSTEM', CONCAT('SYSTEM (', @@system_time_zone, ')'), @@time_zone)"
	for _, name := range []string{
		"sql_mode", "character_set_client", "collation_connection", "div_precision_increment", "lc_time_names", "default_week_format",
		"block_encryption_mode", "group_concat_max_len", "sql_select_limit", "sql_auto_is_null", "foreign_key_checks",
	} {
		settings, query = append(settings, Setting{Name: name}), query+", @@"+name
	}
	dest := []any{&settings[0].Effect}
	for i := range settings {
		dest = append(dest, &settings[i].Value)
	}
	if err := One(ctx, conn, query, dest...); err != nil {
		return nil, err
	}
	// The variable was renamed in 5.7.20.
	isolation := Setting{Name: "transaction_isolation"}
	if err := One(ctx, conn, "SHOW VARIABLES WHERE variable_name IN ('tx_isolation', 'transaction_isolation')",
		new(string), &isolation.Value); err != nil {
		return nil, err
	}
	settings = append(settings, isolation)
	for i := 1; i < len(settings); i++ {
		settings[i].Effect = effectOf(settings[i].Value)
	}
	times, err := driverTimes(ctx, conn, "parseTime or loc",
		"SELECT CAST(CAST(? AS DATETIME(6)) AS CHAR), CAST(CAST(? AS DATETIME) AS CHAR), CAST('2025-01-20' AS DATETIME)")
	return append(settings, times), err
}

// effectOf drops what differs between versions and changes no result, so that shards can be upgraded one by one.
func effectOf(value string) string {
	parts := slices.DeleteFunc(strings.Split(strings.ReplaceAll(value, "utf8mb3", "utf8"), ","), func(mode string) bool {
		return mode == "NO_AUTO_CREATE_USER" || mode == "NO_ENGINE_SUBSTITUTION"
	})
	return strings.Join(parts, ",")
}

func (mysql) Durability(ctx context.Context, conn Conn) (*Durability, error) {
	values := map[string]string{}
	var name, value string
	for _, query := range []string{
		"SHOW GLOBAL STATUS LIKE 'Rpl_semi_sync_%_status'",
		"SHOW GLOBAL VARIABLES WHERE variable_name LIKE 'rpl_semi_sync_%_timeout' " +
			"OR variable_name IN ('innodb_flush_log_at_trx_commit', 'sync_binlog', 'log_bin')",
	} {
		if err := Each(ctx, conn, query, nil, []any{&name, &value}, func() error { values[name] = value; return nil }); err != nil {
			return nil, err
		}
	}
	patience, _ := time.ParseDuration(cmp.Or(values["rpl_semi_sync_source_timeout"], values["rpl_semi_sync_master_timeout"]) + "ms")
	return &Durability{
		Flush: values["innodb_flush_log_at_trx_commit"], Patience: patience,
		Logs: values["log_bin"] == "ON", SyncLog: values["sync_binlog"],
		SemiSync: values["Rpl_semi_sync_source_status"] == "ON" || values["Rpl_semi_sync_master_status"] == "ON",
	}, nil
}

func (mysql) EndsTransaction(err error) bool { return Unreachable(err) || hasNumber(err, deadlock) }

// InTransaction sets a savepoint and releases it. Outside a transaction the release fails.
func (mysql) InTransaction(ctx context.Context, tx Conn) bool {
	_, err := tx.ExecContext(ctx, "SAVEPOINT shardgene_open")
	if err == nil {
		_, err = tx.ExecContext(ctx, "RELEASE SAVEPOINT shardgene_open")
	}
	return err == nil
}
