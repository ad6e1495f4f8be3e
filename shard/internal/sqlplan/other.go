package sqlplan

import (
	"cmp"
	"strings"
)

// other reads what is not a SELECT, INSERT, UPDATE or DELETE.
func (p *parser) other(r part) {
	switch {
	case p.starts(r, "SAVEPOINT"):
		p.plan.Kind = Savepoint
	case p.starts(r, "RELEASE"):
		p.plan.Kind = Release
	case p.starts(r, "ROLLBACK") && p.has(r, "TO"):
		p.plan.Kind = RollbackTo
	case p.starts(r, "SHOW", "GET"):
		p.plan.Kind = Read
		p.show(r)
	case p.starts(r, "DESCRIBE", "DESC", "EXPLAIN", "VALUES", "TABLE"):
		p.plan.Kind = Read
	case p.starts(r, "SET"):
		p.plan.Kind, p.plan.Reach = Session, p.reachOfSet(r.skip(1))
	case p.starts(r, "PRAGMA"):
		p.plan.Kind, p.plan.Reach = Session, p.reachOfPragma(r.skip(1))
	case p.starts(r, "BEGIN"), p.starts(r, "START") && p.has(r, "TRANSACTION"), p.starts(r, "XA") && p.has(r, "START", "BEGIN"):
		p.plan.Kind, p.plan.Reach = Session, OneConnection
	case p.starts(r, "USE", "LOCK", "UNLOCK", "START", "COMMIT", "ROLLBACK", "END", "XA", "PREPARE"):
		p.plan.Kind = Session
	case p.starts(r, "CALL", "EXECUTE", "LOAD"):
		p.plan.SetsInsertID = true
	}
	p.plan.Commits = p.starts(r, "COMMIT", "END") || (p.Dialect.DDLCommits && !p.is(r.from+1, "TEMPORARY") &&
		p.starts(r, "CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE", "LOCK", "ANALYZE", "OPTIMIZE", "GRANT", "REVOKE"))
	if p.plan.Kind >= Savepoint {
		p.plan.Savepoint = p.folded(r.to - 1)
		return
	}
	p.findShardedTable(r)
	p.fail("a statement other than SELECT, INSERT, UPDATE or DELETE")
}

// findShardedTable sets Plan.Table if the statement names a sharded table, so that it is not sent to home.
func (p *parser) findShardedTable(r part) {
	if p.starts(r, "PREPARE") {
		p.plan.Table = p.mentioned(p.at(r.to - 1).text)
	}
	listsTables := !p.starts(r, "CREATE", "ALTER", "CALL") || p.has(r, "SELECT")
	for i := range p.tokens {
		table := p.shardedAt(i)
		if table == nil {
			continue
		}
		before := i - 1
		if p.is(before, ".") {
			before -= 2
		}
		if p.introducesTable(before) || (listsTables && p.is(before, ",")) ||
			p.is(before, "TABLES", "ON", "REFERENCES", "EXISTS", "TRUNCATE", "DESCRIBE", "DESC", "EXPLAIN", "HANDLER", "VIEW") {
			p.plan.Table = cmp.Or(p.plan.Table, table)
		}
	}
}

// show finds the forms of SHOW and GET that ask about the connection, and not about the schema.
func (p *parser) show(r part) {
	switch subject := p.drop(r.skip(1), "SESSION", "LOCAL", "CURRENT"); {
	case p.starts(subject, "WARNINGS", "ERRORS", "COUNT", "DIAGNOSTICS"):
		p.plan.recall(LastStatement, "the warnings")
	case p.starts(subject, "STATUS", "PROFILE", "PROFILES"):
		p.plan.recall(Counters, "the session's status")
	default:
		return
	}
	p.plan.Tableless = true
}

func (p *parser) reachOfSet(r part) Reach {
	reach, local := HomeAlone, true
	// portable is true if the statement means the same on any connection, and has no other effect.
	portable := len(p.plan.Recalls)+len(p.plan.Assigns) == 0 && !p.anywhere("SELECT")
	for _, assignment := range p.split(r, ",") {
		scoped := p.starts(assignment, "SESSION", "LOCAL", "GLOBAL", "PERSIST", "PERSIST_ONLY")
		if scoped {
			local, assignment = p.starts(assignment, "SESSION", "LOCAL"), assignment.skip(1)
		}
		name := p.folded(assignment.from)
		if p.at(assignment.from).kind == variable {
			name = p.variableAt(assignment.from)
		}
		nextTransactionOnly := name == "@@transaction_isolation" || name == "@@transaction_read_only" || (name == "transaction" && !scoped)
		name = strings.TrimPrefix(strings.TrimPrefix(strings.TrimPrefix(name, "@@"), "session."), "local.")
		switch value := p.at(assignment.to - 1); {
		case !local || strings.Contains(name, "."):
			portable = false
		case name == "autocommit" && (value.text == "1" || value.sym == "ON"):
		case nextTransactionOnly:
			return OneConnection
		default:
			reach = max(reach, reachOfSetting(name))
		}
	}
	if reach == Everywhere && !portable {
		return OneConnection
	}
	return reach
}

// reachOfSetting classifies a MySQL session variable by its effect on a shard's statements.
func reachOfSetting(name string) Reach {
	switch name {
	case "names", "character", "charset", "character_set_client", "character_set_connection", "character_set_results", "collation_connection",
		"time_zone", "sql_mode", "lc_time_names", "default_week_format", "div_precision_increment", "group_concat_max_len", "max_sort_length",
		"block_encryption_mode", "sql_auto_is_null", "sql_safe_updates",
		"foreign_key_checks", "auto_increment_increment", "auto_increment_offset",
		"transaction", "transaction_isolation", "tx_isolation", "transaction_read_only", "tx_read_only",
		"innodb_lock_wait_timeout", "lock_wait_timeout", "max_execution_time":
		return Everywhere
	case "autocommit", "completion_type", "sql_select_limit", "timestamp",
		"insert_id", "last_insert_id", "identity", "rand_seed1", "rand_seed2":
		return OneConnection
	}
	return HomeAlone
}

func (p *parser) reachOfPragma(r part) Reach {
	if p.is(r.from+1, ".") {
		r = r.skip(2)
	}
	switch p.folded(r.from) {
	case "foreign_keys", "recursive_triggers", "case_sensitive_like", "ignore_check_constraints", "query_only", "busy_timeout":
		if r.size() > 1 { // without a value it only reads the setting
			return Everywhere
		}
	}
	return HomeAlone
}
