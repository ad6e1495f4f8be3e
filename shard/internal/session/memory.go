package session

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/send"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// A session keeps the values that a connection would remember, and writes them into the statements that read them. So they
// work on every shard, and even route.

// mostNames limits the different variables of a statement, and in a confined session its tables.
const mostNames = 256

type memory struct {
	variables map[string]held
	readers   readers
	insertID  insertID
	// lastCount is ROW_COUNT().
	lastCount int64
}

// remember follows a statement that the engine has run.
func (s *Session) remember(plan *sqlplan.Plan, args []any, result *Result, in *send.Inserted) {
	for _, name := range plan.Assigns {
		s.hold(name, held{in: s.tx})
	}
	if plan.Commits {
		s.readers.readAt = time.Time{}
	}
	if result.Rows == nil {
		s.lastCount = result.Affected
	}
	s.insertID.note(plan, args, result, in)
}

// fixed returns the value of a system variable that no server's connection has.
func (s *Session) fixed(name string) (value any, has bool) {
	if s.Fixed != nil {
		if value, has = s.Fixed(name); has {
			return value, true
		}
	}
	switch name {
	case "@@autocommit":
		if s.Autocommit() {
			return int64(1), true
		}
		return int64(0), true
	case "@@sql_select_limit":
		return s.limit, s.limit != noLimit
	case "@@transaction_isolation", "@@tx_isolation":
		for text, level := range isolationLevels() {
			if level == s.level {
				return text, true
			}
		}
	case "row_count()":
		return s.lastCount, true
	case "database()", "schema()":
		return s.Database, s.Database != ""
	}
	return nil, false
}

// substitute writes what the session remembers into a statement.
func (s *Session) substitute(ctx context.Context, st *statement) error {
	var edits []sqlplan.Edit
	ws := st.words
	if !ws.Is(0, "SELECT", "WITH", "(", "INSERT", "REPLACE", "UPDATE", "DELETE", "CALL", "DO", "EXPLAIN", "VALUES", "SHOW", "PREPARE",
		"EXECUTE") &&
		!ws.Drop("CREATE", "TEMPORARY").Is(0, "TABLE") {
		return s.checkRecalls(st) // in a routine's body, they are meant for later
	}
	type answer struct {
		held
		has bool
	}
	answers, sorted := map[string]answer{}, map[int]bool{} // by name, and by depth
	unscoped := strings.NewReplacer("@@session.", "@@", "@@local.", "@@")
	for i, w := range ws {
		name, span := unscoped.Replace(w.Variable), w.Span
		sorted[w.Depth] = sorted[w.Depth] || w.Sym == "BY"
		switch {
		case w.Sym != "" && ws.Is(i+1, "(") && ws.Is(i+2, ")") && !ws.Is(i-1, "."):
			name, span.End = dialect.Fold(w.Name)+"()", ws[i+2].End
		case w.Sym == "CURRENT_USER":
			name = "current_user()"
		case name == "":
			continue
		}
		lookUp := s.systemValue
		if strings.HasPrefix(name, "@") && !strings.HasPrefix(name, "@@") {
			lookUp = s.variable
		}
		a, known := answers[name]
		if !known {
			var err error
			if a.held, a.has, err = lookUp(ctx, st, name); err != nil {
				return err
			}
			if answers[name] = a; len(answers) > mostNames {
				return unsupported(fmt.Sprintf("the statement has more than %d variables", mostNames), "use fewer")
			}
		}
		value := a.statement()
		if ws.Is(i-1, "BY", ",") && sorted[w.Depth] {
			value.SQL = " COALESCE(" + value.SQL + ") " // a bare number would be a position
		}
		if a.has {
			edits = append(edits, sqlplan.Edit{Span: span, Statement: value})
		}
	}
	if err := s.edit(st, edits); err != nil {
		return err
	}
	return s.checkRecalls(st)
}

// systemValue returns the value to write in the place of a system variable or a function, or false if the server must read it.
// A statement on shards gets home's variables.
func (s *Session) systemValue(ctx context.Context, st *statement, name string) (_ held, has bool, err error) {
	value, has := s.fixed(name)
	if slices.Contains([]string{"last_insert_id()", "last_insert_rowid()", "@@identity", "@@last_insert_id"}, name) {
		value, err = s.lastInsertID(ctx)
		has = true
	}
	if !has && st.plan.Table != nil && settingName.MatchString(name) && !st.plan.Reads(sqlplan.InsertID, sqlplan.LastStatement) {
		has, err = true, dialect.One(s.apart(ctx), s.atHome(), "SELECT "+name, &value)
	}
	return held{sql: held{sql: "?", value: value}.literal()}, has, err
}

// checkRecalls refuses a statement that asks a pooled connection about another session's last statement.
func (s *Session) checkRecalls(st *statement) error {
	for _, recall := range st.plan.Recalls {
		asks := st.words.Is(0, "SELECT", "SHOW", "GET", "INSERT", "UPDATE", "DELETE", "REPLACE", "WITH")
		own := s.tx != nil && s.tx.sent && (s.tx.read || recall.Memory != sqlplan.LastRead)
		if asks && recall.Memory != sqlplan.Variable && recall.Memory != sqlplan.Counters && !own {
			return unsupported("the statement reads "+recall.Name+", and may get another connection than the one before",
				"run both in a transaction, with REPEATABLE READ if it only reads")
		}
	}
	return nil
}

// showOwn answers SHOW VARIABLES with the session's own values.
func (s *Session) showOwn(ctx context.Context, st *statement) (_ Result, answered bool, _ error) {
	if !st.words.Is(0, "SHOW") || !st.words[1:].Drop("SESSION", "LOCAL", "GLOBAL").Is(0, "VARIABLES") {
		return Result{}, false, nil
	}
	found, err := s.readAll(ctx, &s.base, st.Statement)
	shown := rows.Result{Columns: found.Columns}
	for _, row := range found.Rows {
		name := fmt.Sprintf("@@%s", row[0])
		if value, has := s.fixed(name); has && name == "@@autocommit" {
			if row[1] = []byte("OFF"); s.Autocommit() {
				row[1] = []byte("ON")
			}
		} else if has {
			row[1] = fmt.Append(nil, value)
		}
		if !s.Confined || !isSecret(name) {
			shown.Rows = append(shown.Rows, row)
		}
	}
	return Result{Rows: &Rows{Cursor: shown.Cursor()}}, true, err
}
