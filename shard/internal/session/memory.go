package session

import (
	"context"
	"database/sql/driver"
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

// mostVariableBytes limits a session's variables, each of which counts for at least leastVariableBytes.
const (
	mostVariableBytes  = 16 << 20
	leastVariableBytes = 1 << 10
)

type memory struct {
	variables map[string]held
	readers   readers
	// insertID is LAST_INSERT_ID(), or -1 if that is not known. lastCount is ROW_COUNT().
	insertID, lastCount int64
}

// held is a value as SQL, or as a placeholder with its argument.
type held struct {
	sql   string
	value driver.Value
	// A variable without SQL was assigned on a server's connection. in is the transaction that has that connection, if any.
	in *transaction
}

func (h held) text() string {
	switch v := h.value.(type) {
	case []byte:
		return string(v)
	case nil:
		return strings.Replace(h.sql, "?", "NULL", 1)
	}
	return fmt.Sprint(h.value)
}

func (h held) statement() sqlplan.Statement {
	if h.sql != "?" {
		return sqlplan.Statement{SQL: " " + h.sql + " "}
	}
	return sqlplan.Statement{SQL: " ? ", Args: []any{h.value}}
}

// evaluate computes the right side of an assignment. That of a system variable may be a bare word.
func (s *Session) evaluate(ctx context.Context, st *statement, ws sqlplan.Words, isSystem bool) (held, error) {
	part := st.plan.Part(ws.Span(), st.Args)
	switch {
	case len(ws) == 0:
		return held{}, unsupported("SET lacks a value", "correct it")
	case isSystem && len(ws) == 1 && (ws.Is(0, "DEFAULT", "NULL", "TRUE", "FALSE") || strings.Trim(part.SQL, "0123456789") == ""):
		return held{sql: dialect.Upper(part.SQL)}, nil
	case isSystem && len(ws) == 1 && (ws[0].Name != "" || (part.SQL[0] == '\'' && !strings.ContainsAny(part.SQL[1:len(part.SQL)-1], `\'`))):
		return held{sql: "?", value: strings.Trim(part.SQL, "'\"`")}, nil
	}
	result, err := s.Run(ctx, Call{Statement: sqlplan.Statement{SQL: "SELECT (" + part.SQL + ") LIMIT 1", Args: part.Args}, Want: send.Rows})
	if err != nil {
		return held{}, err
	}
	defer result.Rows.Close()
	row, err := result.Rows.Next()
	if row == nil {
		return held{sql: "NULL"}, err
	}
	kind := result.Rows.Columns()[0].DatabaseTypeName()
	switch v := row[0].(type) {
	case time.Time:
		return held{sql: "?", value: v.Format(map[bool]string{true: time.DateOnly, false: "2006-01-02 15:04:05.999999"}[kind == "DATE"])}, nil
	case []byte:
		if kind == "DECIMAL" {
			return held{sql: string(v)}, nil
		} else if !strings.Contains(kind, "BINARY") && !strings.Contains(kind, "BLOB") {
			return held{sql: "?", value: string(v)}, nil
		}
	}
	return held{sql: "?", value: row[0]}, nil
}

func (s *Session) setVariable(ctx context.Context, name string, value held) error {
	size := len(value.text())
	for other, h := range s.variables {
		if other != name {
			size += max(len(other)+len(h.text()), leastVariableBytes)
		}
	}
	if size > mostVariableBytes {
		return unsupported(fmt.Sprintf("the session's variables would have more than %d MiB", mostVariableBytes>>20), "use fewer")
	}
	if err := s.passToStoredCode(ctx, name, value); err != nil {
		return err
	}
	if s.tx != nil && !s.ReadOnly { // its connection to home has begun without it
		stmt := value.statement()
		stmt.SQL = "SELECT" + stmt.SQL + "INTO @" + dialect.Quote(name[1:])
		if _, err := s.send(ctx, s.plan(stmt.SQL), Call{Statement: stmt}); err != nil {
			return err
		}
	}
	s.hold(name, value)
	return nil
}

func (m *memory) hold(name string, value held) {
	if m.variables == nil {
		m.variables = map[string]held{}
	}
	m.variables[name] = value
}

// remember follows a statement that the engine has run.
func (s *Session) remember(plan *sqlplan.Plan, result *Result) {
	for _, name := range plan.Assigns {
		s.hold(name, held{in: s.tx})
	}
	if plan.Commits {
		s.readers.readAt = time.Time{}
	}
	if result.Rows == nil {
		s.lastCount = result.Affected
	}
	switch {
	case result.InsertID > 0:
		s.insertID = result.InsertID
	case result.NoID != nil, plan.SetsInsertID, plan.Inserts && result.Rows != nil:
		s.insertID = -1
	}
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
		return map[bool]int64{true: 1}[s.Autocommit()], true
	case "@@sql_select_limit":
		return s.limit, s.limit != noLimit
	case "@@transaction_isolation", "@@tx_isolation":
		for text, level := range isolationLevels() {
			if level == s.level {
				return text, true
			}
		}
	case "last_insert_id()", "last_insert_rowid()", "@@identity", "@@last_insert_id":
		return s.insertID, s.insertID >= 0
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
	if !ws.Is(0, "SELECT", "WITH", "(", "INSERT", "REPLACE", "UPDATE", "DELETE", "CALL", "DO", "EXPLAIN", "VALUES") {
		return s.checkRecalls(st) // in a routine's body, they are meant for later
	}
	for i, w := range ws {
		name, span := strings.NewReplacer("@@session.", "@@", "@@local.", "@@").Replace(w.Variable), w.Span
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
		h, has, err := lookUp(ctx, st, name)
		if err != nil {
			return err
		}
		if h.sql != "?" && ws.Is(i-1, "BY", ",") && slices.ContainsFunc(ws[:i],
			func(b sqlplan.Word) bool { return b.Sym == "BY" && b.Depth == w.Depth }) {
			h.sql = "COALESCE(" + h.sql + ")" // a bare number would be a position
		}
		if has {
			edits = append(edits, sqlplan.Edit{Span: span, Statement: h.statement()})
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
	if !has && st.plan.Table != nil && settingName.MatchString(name) && !st.plan.Reads(sqlplan.InsertID, sqlplan.LastStatement) {
		has, err = true, dialect.One(s.inProfile(ctx), s.atHome(), "SELECT "+name, &value)
	}
	return held{sql: held{sql: "?", value: value}.literal()}, has, err
}

// variable returns the value to write in the place of a user variable, or false if the server must read it.
func (s *Session) variable(_ context.Context, st *statement, name string) (_ held, has bool, _ error) {
	h, isSet := s.variables[name]
	recalled := slices.Contains(st.plan.Recalls, sqlplan.Recall{Memory: sqlplan.Variable, Name: name})
	starts := false // as in (SELECT @n := 0)
	for i, w := range st.words {
		starts = starts || (w.Variable == name && st.words.Is(i+1, ":=") && st.words.At(i+2).Variable != name && st.words.Is(i+3, ")", ","))
	}
	switch assigned := slices.Contains(st.plan.Assigns, name); {
	case !recalled, starts, isSet && h.sql == "" && h.in != nil && h.in == s.tx, !isSet && (assigned || (s.tx != nil && !s.ReadOnly)):
		return h, false, nil
	case !isSet:
		return held{sql: "NULL"}, true, nil
	case h.sql == "" || assigned:
		return h, false, unsupported(fmt.Sprintf("the statement needs %.64s on its own connection, which may not have it", name),
			"assign it with SET alone, or only within one transaction and without SET")
	}
	return h, true, nil
}

// checkRecalls refuses a statement that asks a pooled connection about another session's last statement.
func (s *Session) checkRecalls(st *statement) error {
	for _, recall := range st.plan.Recalls {
		asks := st.words.Is(0, "SELECT", "SHOW", "GET", "INSERT", "UPDATE", "DELETE", "REPLACE", "WITH")
		if asks && recall.Memory != sqlplan.Variable && recall.Memory != sqlplan.Counters && (s.tx == nil || s.isHollow(s.tx)) {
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
			row[1] = []byte(map[bool]string{true: "ON", false: "OFF"}[s.Autocommit()])
		} else if has {
			row[1] = fmt.Append(nil, value)
		}
		if !s.Confined || !isSecret(name) {
			shown.Rows = append(shown.Rows, row)
		}
	}
	return Result{Rows: &Rows{Cursor: shown.Cursor()}}, true, err
}
