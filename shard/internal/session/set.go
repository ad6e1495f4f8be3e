package session

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/carry"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

const (
	noLimit         = math.MaxUint64
	readOnlySetting = "transaction_read_only"
	nextIsolation   = "the next transaction's isolation"
)

// settings is what SET has changed.
type settings struct {
	// values has the SQL for each system variable that differs from the DSNs'. profile sets them.
	values     map[string]string
	profile    pool.Profile
	hasProfile bool
	// limit is sql_select_limit.
	limit uint64
	// quoting is nil until it is needed.
	quoting *sqlplan.Quoting
}

func (s *Session) profileOf(values map[string]string) (p pool.Profile) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		p += pool.Profile(name + " = " + values[name] + ", ")
	}
	for _, name := range slices.Sorted(maps.Keys(s.readers.passed)) {
		p += pool.Profile("@" + dialect.Quote(name[1:]) + " = " + s.readers.passed[name] + ", ")
	}
	if s.ReadOnly {
		p += readOnlySetting + " = 1, "
	}
	return p
}

func (s *Session) useSettings(values map[string]string) error {
	profile := s.profileOf(values)
	has := s.engine.Schema.Dialect.Networked && (profile != "" || s.Stoppable)
	if has {
		if err := s.engine.Topology.UseProfiles(); err != nil {
			return err
		}
	}
	if s.tx != nil && s.tx.begun && profile != s.profile {
		s.tx.outdated = true
	}
	s.values, s.profile, s.hasProfile, s.quoting, s.base.ChangedSettings = values, profile, has, nil, len(values) > 0
	return nil
}

func (s *Session) inProfile(ctx context.Context) context.Context {
	if s.hasProfile {
		return s.profile.In(ctx)
	}
	return ctx
}

// Quoting returns how the session's sql_mode reads strings.
func (s *Session) Quoting(ctx context.Context) (sqlplan.Quoting, error) {
	if s.quoting == nil {
		var mode, version string
		if s.engine.Schema.Dialect.Networked {
			if err := dialect.One(s.apart(ctx), s.atHome(), "SELECT @@sql_mode, @@version", &mode, &version); err != nil {
				return sqlplan.Quoting{}, err
			}
		}
		s.quoting = new(sqlplan.QuotingOf(mode, version))
	}
	return *s.quoting, nil
}

// Changed reports whether the session has its own value for a system variable.
func (s *Session) Changed(name string) bool { return s.values[name] != "" }

// apart returns the context for a small query with the session's settings.
func (s *Session) apart(ctx context.Context) context.Context {
	if s.hasProfile {
		return s.profile.Apart().In(ctx)
	}
	return ctx
}

// atHome returns the pool for such a query. An open transaction may hold the last of the application's connections.
func (s *Session) atHome() dialect.Conn {
	if home := s.engine.Topology.Home; s.hasProfile || !s.HoldsConnections() {
		return home.ForApplication()
	}
	return s.engine.Topology.Apart(s.engine.Topology.Home)
}

var settingName = regexp.MustCompile(`^(?:@@(?:session\.|local\.)?)?(\w+)$`)

// set runs a SET, unless it concerns the server.
func (s *Session) set(ctx context.Context, st *statement) (handled bool, _ error) {
	ws := st.words[1:]
	if scoped := ws.Drop("SESSION", "LOCAL"); scoped.Is(0, "TRANSACTION") {
		return true, s.setTransaction(ctx, scoped, len(scoped) < len(ws))
	}
	type assignment struct {
		name  string
		value sqlplan.Words
	}
	var all []assignment
	for _, item := range ws.List() {
		switch item = item.Drop("SESSION", "LOCAL"); {
		case item.Is(0, "NAMES", "CHARSET", "CHARACTER") && len(item) > 1:
			charset := item[1:].Drop("SET")
			names := []string{"character_set_client", "character_set_results"}
			if item.Is(0, "NAMES") {
				names = append(names, "character_set_connection")
			}
			for _, name := range names {
				all = append(all, assignment{name, charset[:min(1, len(charset))]})
			}
			if charset.Is(1, "COLLATE") {
				all = append(all, assignment{"collation_connection", charset[2:]})
			}
		case !item.Is(1, "=", ":=") || len(item) < 3 || item.Is(0, "PASSWORD"):
			return false, nil
		case item[0].Variable == "@@transaction_isolation": // in this form it is for the next transaction
			all = append(all, assignment{nextIsolation, item[2:]})
		case strings.HasPrefix(item[0].Variable, "@") && !strings.HasPrefix(item[0].Variable, "@@"):
			all = append(all, assignment{item[0].Variable, item[2:]})
		default:
			name := settingName.FindStringSubmatch(item[0].Variable + dialect.Fold(item[0].Name))
			if name == nil {
				return false, nil
			}
			all = append(all, assignment{name[1], item[2:]})
		}
	}
	// As in MySQL, all values are computed before any is assigned.
	values := make([]held, len(all))
	for i, a := range all {
		var err error
		if values[i], err = s.evaluate(ctx, st, a.value, a.name[0] != '@'); err != nil {
			return true, err
		}
	}
	for i, a := range all {
		assign := s.setSystem
		if a.name[0] == '@' {
			assign = s.setVariable
		}
		if err := assign(ctx, a.name, values[i]); err != nil {
			return true, err
		}
	}
	return true, nil
}

// isolationLevels has MySQL's names.
func isolationLevels() map[string]sql.IsolationLevel {
	return map[string]sql.IsolationLevel{"READ-UNCOMMITTED": sql.LevelReadUncommitted, "READ-COMMITTED": sql.LevelReadCommitted,
		"REPEATABLE-READ": sql.LevelRepeatableRead, "SERIALIZABLE": sql.LevelSerializable}
}

func (s *Session) setTransaction(ctx context.Context, ws sqlplan.Words, lasts bool) error {
	for _, item := range ws[1:].List() {
		var syms []string
		for _, w := range item.Drop("ISOLATION", "LEVEL") {
			syms = append(syms, w.Sym)
		}
		name := strings.Join(syms, "-")
		switch level, isLevel := isolationLevels()[name]; {
		case isLevel && lasts:
			s.level = level
		case isLevel:
			s.next.Isolation = level
		case name != "READ-ONLY" && name != "READ-WRITE":
			return unsupported("SET TRANSACTION names neither an isolation level nor READ ONLY or READ WRITE", "correct it")
		case !lasts:
			s.next.ReadOnly = name == "READ-ONLY"
		default:
			readOnly := held{sql: "0"}
			if name == "READ-ONLY" {
				readOnly.sql = "1"
			}
			if err := s.setSystem(ctx, readOnlySetting, readOnly); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Session) setSystem(ctx context.Context, name string, value held) error {
	name, text := strings.Replace(name, "tx_", "transaction_", 1), dialect.Upper(value.text())
	if s.Set != nil {
		if handled, err := s.Set(name, value.text()); handled || err != nil {
			return err
		}
	}
	level, isLevel := isolationLevels()[text]
	limit, limitErr := strconv.ParseUint(text, 10, 64)
	switch {
	case name == "autocommit" && slices.Contains([]string{"0", "OFF", "FALSE"}, text):
		s.manualCommit = true
	case name == "autocommit" && slices.Contains([]string{"1", "ON", "TRUE", "DEFAULT"}, text):
		if s.manualCommit {
			s.manualCommit = false
			return s.Commit()
		}
	case name == "sql_select_limit" && text == "DEFAULT":
		s.limit = noLimit
	case name == "sql_select_limit" && limitErr == nil:
		s.limit = limit
	case name == nextIsolation && isLevel:
		s.next.Isolation = level
	case name == "character_set_connection" && s.ReadOnly: // it resets the collation
		return s.setOnServers(ctx, "collation_connection", held{sql: "DEFAULT"})
	case name == "transaction_isolation" && isLevel:
		s.level = level
	case name == "transaction_isolation" && text == "DEFAULT":
		s.level = s.Isolation
	case s.ReadOnly && meansNothingToAReader(name):
	case s.ReadOnly && !changesResults(name):
		return s.deny("the setting "+name, "leave it as it is")
	case slices.Contains([]string{"autocommit", "sql_select_limit", "transaction_isolation", nextIsolation, "completion_type", "timestamp",
		"insert_id",
		"last_insert_id", "identity", "rand_seed1", "rand_seed2", "gtid_next"}, name), dialect.NamesUnsafeCharset(text):
		return unsupported(fmt.Sprintf("a session cannot have %s = %.40q on several connections", name, value.text()), "leave it as it is")
	default:
		return s.setOnServers(ctx, name, value)
	}
	return nil
}

// setOnServers lets home check a value, and write it in its usual form. So sessions with the same settings share their connections.
func (s *Session) setOnServers(ctx context.Context, name string, value held) error {
	if err := s.engine.Topology.UseProfiles(); err != nil {
		return err
	}
	values := map[string]string{}
	maps.Copy(values, s.values)
	if name == "character_set_connection" { // it resets the collation
		delete(values, "collation_connection")
	}
	if delete(values, name); value.sql == "DEFAULT" && s.ReadOnly {
		return s.useSettings(values)
	}
	valueWith := func(db *pool.Database, values map[string]string) (string, error) {
		var found any
		err := dialect.One(s.profileOf(values).Apart().In(ctx), db.ForApplication(), "SELECT @@SESSION."+name, &found)
		return held{sql: "?", value: found}.literal(), err
	}
	shard, err := s.base.Owners.AnyShard(ctx)
	if err != nil {
		return err
	}
	own, err := valueWith(s.engine.Topology.Home, map[string]string{name: value.literal()})
	for _, db := range []*pool.Database{s.engine.Topology.Home, shard.DB} { // their DSNs may differ
		usual := own
		if err == nil {
			usual, err = valueWith(db, nil)
		}
		if usual != own {
			values[name] = own
		}
	}
	if err != nil {
		return err
	}
	return s.useSettings(values)
}

func (h held) literal() string {
	switch h.value.(type) {
	case []byte, string:
		return carry.SystemLiteral(h.text())
	}
	return h.text()
}

func changesResults(name string) bool {
	return slices.Contains([]string{"time_zone", "sql_mode", "lc_time_names", "default_week_format", "div_precision_increment",
		"group_concat_max_len", "max_sort_length", "block_encryption_mode", "collation_connection", "max_execution_time",
		"cte_max_recursion_depth", "lc_messages"}, name)
}

// meansNothingToAReader lists what clients set as they connect, and what changes no read.
func meansNothingToAReader(name string) bool {
	return strings.HasPrefix(name, "session_track_") || strings.HasSuffix(name, "_timeout") || strings.HasPrefix(name, "character_set_") ||
		slices.Contains([]string{readOnlySetting, "sql_safe_updates", "foreign_key_checks", "unique_checks", "sql_notes", "sql_warnings",
			"sql_auto_is_null", "sql_quote_show_create", "sql_big_selects", "max_join_size", "information_schema_stats_expiry", "profiling",
			"query_cache_type"}, name)
}
