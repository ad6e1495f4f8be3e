package session

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/facade"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// A read-only session's connections are read-only on the servers, which stops every write. This file refuses what the servers
// would still allow: locks, files, their own administration, and for a confined session all but the shop's tables. It lists what
// is allowed, so that whatever a later MySQL adds is refused.

// The causes of a refusal that only a read-only or a confined session gets.
var (
	ErrReadOnly = errors.New("shard: the session is read-only")
	ErrDenied   = errors.New("shard: not allowed")
)

func (s *Session) deny(what, remedy string) error {
	if !s.Confined {
		return unsupported("a session cannot use "+what, remedy)
	}
	return fault.Refuse(ErrDenied, "", "this session cannot use "+what, remedy)
}

func isSecret(variable string) bool { return strings.HasSuffix(variable, "_password") }

func (s *Session) checkReads(st *statement, f *facade.Facade) error {
	ws := st.words
	show, shows := facade.ShowOf(s.engine.Schema.Dialect, st.SQL, ws)
	reads := st.plan.Kind == sqlplan.Read && (ws.Is(0, "SELECT", "WITH", "(", "TABLE", "VALUES", "SHOW") || facade.Explains(ws))
	if describes := shows && (st.plan.Kind == sqlplan.Read || ws.Is(0, "PRAGMA")); !reads && !describes {
		return fault.Refuse(ErrReadOnly, "", fmt.Sprintf("%.20q may change something", st.plan.Text(ws[0].Span)), "only read")
	}
	for i, w := range ws {
		switch {
		case ws.BeginsLock(i), st.plan.NamedLock:
			return fault.Refuse(ErrReadOnly, "", "the statement takes locks", "read without them")
		case w.Sym == "INTO" && ws.Is(i+1, "OUTFILE", "DUMPFILE"):
			return fault.Refuse(ErrReadOnly, "", "the statement writes a file on the server", "export its rows on your side")
		case !s.Confined && st.plan.Calls && f.Dialect.Networked && w.Name != "" && ws.Is(i+1, "(") && !isHarmless(ws, i):
			return fault.Refuse(ErrReadOnly, "", fmt.Sprintf("the function %.64q may change something", w.Name), "use MySQL's own")
		case !s.Confined:
		case w.Sym == "INTO", w.Sym == ":=":
			return s.deny("an assignment within a statement", "assign the variable with SET, or use a window function")
		case isSecret(w.Variable) && strings.HasPrefix(w.Variable, "@@"),
			slices.Contains([]string{"@@", "@@global", "@@session", "@@local"}, w.Variable), strings.HasSuffix(w.Variable, "."):
			return s.deny("the variable "+w.Variable, "leave it out")
		case w.Name != "" && ws.Is(i+1, "(") && !isHarmless(ws, i):
			return s.deny(fmt.Sprintf("the function %.64q", w.Name), "use MySQL's own functions on values")
		}
	}
	switch {
	case !s.Confined:
		return nil
	case (shows || ws.Is(0, "SHOW")) && slices.ContainsFunc(ws,
		func(w sqlplan.Word) bool { return w.Sym == "SELECT" || (w.Sym == "TABLE" && w.Depth > 0) }) &&
		!ws.Is(0, "SELECT", "WITH", "("):
		return s.deny("a subquery in SHOW", "read information_schema")
	case shows && !ws.Is(0, "SELECT", "WITH", "(", "TABLE", "VALUES") && !facade.Explains(ws):
		return s.checkName(f, show.Database, show.Table)
	case ws.Is(0, "SHOW"):
		return s.checkShow(ws[1:].Drop("SESSION", "LOCAL", "GLOBAL", "STORAGE"), f)
	}
	for _, at := range ws.Tables() {
		database, table := "", ws[at].Name
		if ws.Is(at, ".") || (ws.Is(at+1, ".") && table == "") {
			return s.deny("a table's name in that form", "write it plainly")
		} else if ws.Is(at+1, ".") {
			database, table = table, ws.At(at+2).Name
		}
		if dialect.Fold(database) == facade.InformationSchema && facade.Shows(table) {
			continue
		}
		if err := s.checkName(f, database, table); err != nil {
			return err
		}
	}
	return nil
}

func (s *Session) checkName(f *facade.Facade, database, table string) error {
	switch {
	case !f.IsHome(database):
		return s.deny(fmt.Sprintf("%.130q", strings.TrimSuffix(database+"."+table, ".")), "read the tables of "+f.Database)
	case facade.IsOurs(table):
		return s.deny(fmt.Sprintf("the table %.64q", table), "read the tables that SHOW TABLES lists")
	}
	return nil
}

// checkShow allows those that tell nothing of other databases or other sessions.
func (s *Session) checkShow(ws sqlplan.Words, f *facade.Facade) error {
	switch name := ws[min(2, len(ws)):].Drop("IF", "NOT", "EXISTS"); {
	case ws.Is(0, "VARIABLES") && !slices.ContainsFunc(ws, func(w sqlplan.Word) bool { return strings.EqualFold(w.Name, "value") }):
	case ws.Is(0, "COLLATION", "CHARSET", "CHARACTER", "ENGINES"):
	case ws.Is(0, "CREATE") && ws.Is(1, "DATABASE", "SCHEMA") && len(name) == 1 && name[0].Name != "":
		return s.checkName(f, name[0].Name, "")
	default:
		return s.deny("that form of SHOW", "read information_schema")
	}
	return nil
}

// isHarmless reports whether the word before a parenthesis is no function, or one that only computes a value.
func isHarmless(ws sqlplan.Words, i int) bool {
	end := i + 2
	for end < len(ws) && ws[end].Depth > ws[i].Depth && !ws.Is(end, "(") { // a list of names has no parenthesis
		end++
	}
	// A subquery's alias, a type and a name in WITH may have a list too.
	if ws.Is(i-1, "AS", ")") || (ws.Is(i-2, "INDEX", "KEY") && strings.EqualFold(ws[i].Name, "JOIN")) ||
		(ws.Is(end, ")") && ws.Is(end+1, "AS") && ws.Is(end+2, "(")) {
		return true
	}
	return ws[i].Sym != "" && onlyComputes(dialect.Fold(ws[i].Name))
}
