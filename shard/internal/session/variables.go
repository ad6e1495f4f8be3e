package session

import (
	"context"
	"database/sql/driver"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/send"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// mostVariableBytes limits a session's variables, each of which counts for at least leastVariableBytes.
const (
	mostVariableBytes  = 16 << 20
	leastVariableBytes = 1 << 10
)

// held is a value as SQL, or as a placeholder with its argument.
type held struct {
	sql   string
	value driver.Value
	// collate is the COLLATE clause that it was assigned with.
	collate string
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

// statement is a literal where it can be, since MySQL takes two placeholders for different expressions.
func (h held) statement() sqlplan.Statement {
	text := h.sql
	switch v := h.value.(type) {
	case nil, int64, uint64:
		text = h.text()
	case float64:
		text = strconv.FormatFloat(v, 'e', -1, 64)
	case string:
		if !strings.ContainsFunc(v, func(r rune) bool { return !unicode.IsPrint(r) || strings.ContainsRune("'\\?\uFFFD", r) }) {
			text = "'" + v + "'"
		}
	}
	if text == "?" {
		return sqlplan.Statement{SQL: " ? " + h.collate, Args: []any{h.value}}
	}
	return sqlplan.Statement{SQL: " " + text + " " + h.collate}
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
		layout := "2006-01-02 15:04:05.999999"
		if kind == "DATE" {
			layout = time.DateOnly
		}
		return held{sql: "?", value: v.Format(layout)}, nil
	case []byte:
		if kind == "DECIMAL" || kind == "UNSIGNED BIGINT" {
			return held{sql: string(v)}, nil
		} else if !strings.Contains(kind, "BINARY") && !strings.Contains(kind, "BLOB") {
			h := held{sql: "?", value: string(v)}
			if ws.Is(len(ws)-2, "COLLATE") {
				h.collate = "COLLATE " + dialect.Quote(ws[len(ws)-1].Name) + " "
			}
			return h, nil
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
	s.hold(name, value)
	return nil
}

func (m *memory) hold(name string, value held) {
	if m.variables == nil {
		m.variables = map[string]held{}
	}
	m.variables[name] = value
}

// variable returns the value to write in the place of a user variable, or false if the server must read it.
func (s *Session) variable(ctx context.Context, st *statement, name string) (_ held, has bool, err error) {
	starts := false // as in (SELECT @n := 0)
	for i, w := range st.words {
		starts = starts || (w.Variable == name && st.words.Is(i+1, ":=") && st.words.At(i+2).Variable != name && st.words.Is(i+3, ")", ","))
	}
	if starts || !slices.Contains(st.plan.Recalls, sqlplan.Recall{Memory: sqlplan.Variable, Name: name}) {
		return held{}, false, nil
	}
	h, isSet := s.variables[name]
	if !isSet {
		h = held{sql: "NULL"}
	}
	atHome, onShards, err := s.storedCodeNames(ctx, name)
	inTransaction, byStoredCode := s.tx != nil && !s.isHollow(s.tx), (atHome || onShards) && !isSet
	switch needsServer := slices.Contains(st.plan.Assigns, name) || st.words.Is(0, "PREPARE", "EXECUTE"); {
	case err != nil:
		return h, false, err
	case inTransaction && (h.in == s.tx || (byStoredCode && s.tx.sent)):
		return h, false, nil
	case h.sql != "" && !needsServer && !byStoredCode:
		return h, true, nil
	case h.sql != "" && needsServer && inTransaction:
		return h, false, s.tellHome(ctx, name, h)
	case !isSet && st.words.Is(0, "CALL"): // it is an OUT parameter
		return h, false, nil
	}
	return h, false, unsupported(fmt.Sprintf("the statement needs %.64s on its own connection, which may not have it", name),
		"assign it with SET, or run the statements that assign and read it in one transaction")
}

// tellHome sets a variable on the transaction's connection to home.
func (s *Session) tellHome(ctx context.Context, name string, value held) error {
	s.tx.soiled.Store(true)
	stmt := value.statement()
	stmt.SQL = "SELECT" + stmt.SQL + "INTO @" + dialect.Quote(name[1:])
	_, err := s.send(ctx, s.plan(stmt.SQL), Call{Statement: stmt})
	s.hold(name, value)
	return err
}
