package shard

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/callsite"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/models"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/route"
)

// db.Migrator() could be hooked only by wrapping the dialector, whose concrete type other libraries test for. So
// its queries are recognized here instead. A query about a sharded table goes to one shard, with that shard's
// table names.

var (
	migratorQuery = regexp.MustCompile(`(?i)^\s*SELECT\s[^;]*(information_schema\.|sqlite_master|pragma_index_)`)
	// Each of these ends with a placeholder.
	tableArgument      = regexp.MustCompile(`(?i)(table_name|tbl_name|type='table' AND name|pragma_index_list)\s*[=(]\s*\?`)
	databaseArgument   = regexp.MustCompile(`(?i)(table|constraint)_schema\s*=\s*\?`)
	constraintArgument = regexp.MustCompile(`(?i)constraint_name\s*=\s*\?`)
	indexArgument      = regexp.MustCompile(`(?i)tbl_name = \? AND name = \?`)
	tablesQuery        = regexp.MustCompile(
		`(?i)^SELECT (TABLE_NAME FROM information_schema.tables where TABLE_SCHEMA|name FROM sqlite_master where type)=\?$`)
	createTable = regexp.MustCompile("^CREATE TABLE `([^`]+)`")
)

func inAutoMigrate() bool {
	return callsite.Within("gorm.io/gorm.(*DB).AutoMigrate", "gorm.io/gorm/migrator.Migrator.AutoMigrate")
}

func inMigrator() bool {
	return callsite.Within("gorm.io/gorm/migrator.", "gorm.io/driver/mysql.Migrator.",
		"gorm.io/driver/sqlite.Migrator.", "github.com/glebarez/sqlite.Migrator.")
}

// serveMigrator points a borrowed conn at a shard, if GORM's migrator asks about a sharded table.
func (c *conn) serveMigrator(db *gorm.DB) {
	stmt, tables := db.Statement, c.cluster.engine.Schema
	query := stmt.SQL.String()
	// ColumnTypes reads one row, of a table that it names without a model.
	readsRow := query == "" && stmt.Model == nil && stmt.Dest == nil && stmt.Table != ""
	asks := (strings.Contains(query, "_schema") || strings.Contains(query, "_SCHEMA") ||
		strings.Contains(query, "sqlite_master") || strings.Contains(query, "PRAGMA_")) &&
		migratorQuery.MatchString(query)
	creates := strings.HasPrefix(query, "CREATE TABLE `")
	if (!readsRow && !asks && !creates) || c.session.Direct != nil || !inMigrator() {
		return
	}
	// AutoMigrate either creates a table at home or reads its columns. By then GORM knows its model's relations.
	name := createTable.FindStringSubmatch(query)
	if (name != nil && tables.Named(name[1]) == nil) || (readsRow && inAutoMigrate()) {
		_ = db.AddError(models.CheckForeignKeys(c.cluster.root, tables, func(table string) bool { return name != nil && table == name[1] }))
	}
	// db.AutoMigrate must not find a sharded table, so that it tries to create it and is refused.
	if creates || inAutoMigrate() || (readsRow && tables.Named(stmt.Table) == nil) {
		return
	}
	s, err := c.cluster.engine.View(nil).AnyShard(stmt.Context)
	if err != nil {
		s = c.cluster.engine.Topology.Shards[0] // the query then fails there
	}
	onShard := c.cluster.newConn(&route.Pin{Shard: s})
	// A transaction may hold the shard's last connection.
	onShard.session.Tx, onShard.session.Owners = c.session.Tx, c.session.Owners
	atHome := conn{cluster: c.cluster, session: c.session} // its queries are not the one that is logged
	if readsRow || atHome.translate(stmt, &onShard) {
		c.session = onShard.session
	}
}

// argument returns the index of the argument for the placeholder that ends the pattern, or -1.
func argument(pattern *regexp.Regexp, stmt *gorm.Statement) int {
	query := stmt.SQL.String()
	if at := pattern.FindStringIndex(query); at != nil && strings.Count(query[:at[1]], "?") <= len(stmt.Vars) {
		return strings.Count(query[:at[1]], "?") - 1
	}
	return -1
}

// translate rewrites a query of GORM's migrator, and reports whether it must now go to the shard.
func (c *conn) translate(stmt *gorm.Statement, onShard *conn) bool {
	ctx, query, tables, s := stmt.Context, stmt.SQL.String(), c.cluster.engine.Schema, onShard.session.Direct.Shard
	switch {
	case tablesQuery.MatchString(query):
		onShard.listShardedTables(stmt)
		return false
	case strings.Contains(query, "PRAGMA_index_info(?)"): // it does not name the index's table
		return valueOf(ctx, c, "SELECT name FROM sqlite_master WHERE name = ?", stmt.Vars...) == ""
	}
	at := argument(tableArgument, stmt)
	if at < 0 || tables.Named(fmt.Sprint(stmt.Vars[at])) == nil {
		return false
	}
	stmt.Vars = slices.Clone(stmt.Vars)
	stmt.Vars[at] = tables.Named(fmt.Sprint(stmt.Vars[at])).Name + s.Suffix
	if at := argument(databaseArgument, stmt); at >= 0 {
		stmt.Vars[at] = valueOf(ctx, onShard, "SELECT DATABASE()")
	}
	if at := argument(indexArgument, stmt); at >= 0 {
		stmt.Vars[at] = fmt.Sprint(stmt.Vars[at], s.Suffix)
	}
	if at := argument(constraintArgument, stmt); at >= 0 {
		// A name from a tag gets the suffix at its end. A name that GORM makes up gets it after the table's name.
		name := fmt.Sprint(stmt.Vars[at])
		stmt.Vars = slices.Insert(stmt.Vars, at, any(name+s.Suffix), any(withSuffix(tables, name, s.Suffix)))
		stmt.SQL.Reset()
		stmt.SQL.WriteString(constraintArgument.ReplaceAllString(query, "constraint_name IN (?, ?, ?)"))
	}
	for i, v := range stmt.Vars {
		if pattern, ok := v.(string); ok && strings.HasPrefix(pattern, "%CONSTRAINT") {
			stmt.Vars[i] = withSuffix(tables, pattern, s.Suffix)
		}
	}
	return true
}

// withSuffix turns fk_orders_items into fk_orders_03_items.
func withSuffix(tables *placement.Schema, constraint, suffix string) string {
	for _, t := range tables.Tables() {
		for _, kind := range []string{"fk_", "chk_"} {
			if prefix := kind + t.Name; strings.Contains(constraint, prefix+"_") {
				return strings.Replace(constraint, prefix, prefix+suffix, 1)
			}
		}
	}
	return constraint
}

// listShardedTables extends the query for home's tables by the sharded tables that the shard has.
func (c *conn) listShardedTables(stmt *gorm.Statement) {
	stored, err := c.cluster.engine.Topology.Dialect.Tables(stmt.Context, c)
	_ = stmt.AddError(err)
	for _, t := range c.cluster.engine.Schema.Tables() {
		if slices.Contains(stored, t.Name+c.session.Direct.Shard.Suffix) {
			stmt.SQL.WriteString(" UNION SELECT ?")
			stmt.Vars = append(stmt.Vars, t.Name)
		}
	}
}

// valueOf returns a query's single value, or "" if it fails. The migrator's own query then fails too.
func valueOf(ctx context.Context, via *conn, query string, args ...any) (value string) {
	_ = dialect.Each(ctx, via, query, args, []any{&value}, func() error { return nil })
	return value
}
