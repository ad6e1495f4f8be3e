package session

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/facade"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// statement is a Call that the session looks into.
type statement struct {
	Call
	plan  *sqlplan.Plan
	words sqlplan.Words
}

func (s *Session) restate(st *statement, to sqlplan.Statement) (err error) {
	if to.SQL != st.SQL || st.words == nil {
		st.Statement, st.plan = to, s.plan(to.SQL)
		st.words, err = sqlplan.WordsOf(s.engine.Schema.Dialect.Syntax, to.SQL)
	}
	return err
}

func (s *Session) edit(st *statement, edits []sqlplan.Edit) error {
	return s.restate(st, s.engine.Schema.Plans().Rewrite(st.Statement, edits))
}

// read returns a statement in a form that means the same to the planner as to the servers. Its words are nil if it is not understood.
func (s *Session) read(ctx context.Context, plan *sqlplan.Plan, call Call) (*statement, error) {
	st, syntax, text := &statement{Call: call, plan: plan}, s.engine.Schema.Dialect.Syntax, call.Statement
	if syntax.Backslashes && plan.Problem != "" &&
		(strings.Contains(text.SQL, "/*!") || (strings.ContainsAny(text.SQL, `\"`) && (plan.Table != nil || s.ReadOnly))) {
		quoting, err := s.Quoting(ctx)
		if err != nil {
			return nil, err
		}
		text.SQL = quoting.Plainly(syntax, text.SQL)
	}
	err := s.restate(st, text)
	if err == nil && s.Confined && strings.Contains(text.SQL, "/*+") {
		err = s.restate(st, sqlplan.Statement{SQL: withoutComments(text.SQL, st.words), Args: text.Args})
	}
	if err == nil && st.plan.Params() != len(st.Args) {
		err = fmt.Errorf("%d placeholders for %d arguments", st.plan.Params(), len(st.Args))
	}
	switch {
	case err != nil && s.ReadOnly:
		return nil, unsupported("the SQL is not understood: it has "+err.Error(), "correct it")
	case err != nil:
		st.words = nil
	}
	return st, nil
}

// withoutComments also drops the optimizer hints, with which a statement could change its own settings.
func withoutComments(sql string, ws sqlplan.Words) string {
	var out strings.Builder
	for i, w := range ws {
		if between := sql[ws.At(i-1).End:w.Start]; strings.Contains(between, "/*") {
			out.WriteByte(' ')
		} else {
			out.WriteString(between)
		}
		out.WriteString(sql[w.Start:w.End])
	}
	return out.String()
}

// examine answers a statement that concerns the session itself. It checks and rewrites any other before the engine gets it.
func (s *Session) examine(ctx context.Context, plan *sqlplan.Plan, call Call) (Result, error) {
	st, err := s.read(ctx, plan, call)
	switch {
	case err != nil:
		return Result{}, err
	case st.words == nil:
		return s.send(ctx, st.plan, st.Call)
	case s.Confined && len(st.words.Tables()) > mostNames:
		return Result{}, unsupported(fmt.Sprintf("the statement names more than %d tables", mostNames), "divide it")
	case len(st.words) == 0:
		return Result{}, nil
	}
	if handled, err := s.control(ctx, st); handled || err != nil {
		s.lastCount = 0
		return Result{}, err
	}
	f, err := s.facade(ctx, st)
	if err == nil && s.ReadOnly {
		err = s.checkReads(st, f)
	}
	if err == nil {
		err = s.substitute(ctx, st)
	}
	if err != nil {
		return Result{}, err
	}
	if result, answered, err := s.showOwn(ctx, st); answered {
		return result, err
	}
	if show, ok := facade.ShowOf(s.engine.Schema.Dialect, st.SQL, st.words); ok {
		if found, answered, err := f.Describe(ctx, show, st.Statement); answered {
			return Result{Rows: &Rows{Cursor: found.Cursor()}}, err
		}
		list, _ := f.AsSelect(show, st.Statement)
		if show.Table != "" {
			list = f.OnSQLite(show, list, dialect.Quote(show.Table))
		}
		err = s.restate(st, list)
	} else if s.limit != noLimit {
		err = s.edit(st, limited(st.words, s.limit, false))
	}
	var edits []sqlplan.Edit
	if err == nil && st.plan.Kind == sqlplan.Read {
		edits, err = f.Edits(ctx, st.words)
	}
	if err != nil {
		return Result{}, err
	}
	st.Statement = s.engine.Schema.Plans().Rewrite(st.Statement, edits)
	return s.send(ctx, s.plan(st.SQL), st.Call)
}

// control runs a statement that changes only the session.
func (s *Session) control(ctx context.Context, st *statement) (handled bool, err error) {
	switch ws := st.words; {
	case ws.Is(0, "BEGIN", "COMMIT", "END"), ws.Is(0, "START") && ws.Is(1, "TRANSACTION"), ws.Is(0, "ROLLBACK") && !ws.Has("TO"):
		return true, s.controlTransaction(ctx, ws)
	case st.plan.Kind >= sqlplan.Savepoint:
		return s.ReadOnly, nil // there is nothing to undo
	case !s.engine.Schema.Dialect.Networked:
		return false, nil
	case ws.Is(0, "SET"):
		return s.set(ctx, st)
	case ws.Is(0, "USE") && len(ws) == 2:
		return true, s.Use(ctx, ws[1].Name)
	case ws.Is(0, "UNLOCK") && (s.ReadOnly || s.tx == nil): // it has none
		return true, nil
	case s.ReadOnly:
	case ws.Is(0, "XA") && !ws.Is(1, "RECOVER"):
		return true, unsupported("XA belongs to one connection", "use a transaction, which is atomic with Config.AtomicCommit")
	case s.tx == nil && !s.manualCommit && staysOnConnection(ws):
		return true, unsupported("the statement relies on its connection, and the next one may get another", "run both in a transaction")
	case staysOnConnection(ws) && s.tx == nil:
		s.begin(context.WithoutCancel(ctx), sql.TxOptions{})
	}
	if s.beginIfManual(ctx, st.plan); s.tx != nil && (staysOnConnection(st.words) || st.words.Is(0, "CALL") || st.plan.Assigns != nil) {
		s.tx.soiled.Store(true)
	}
	return false, nil
}

func staysOnConnection(ws sqlplan.Words) bool {
	return ws.Is(0, "LOCK", "PREPARE", "EXECUTE", "HANDLER") || (ws.Is(0, "CREATE") && ws.Is(1, "TEMPORARY"))
}

// Use accepts home's name.
func (s *Session) Use(ctx context.Context, database string) error {
	if err := s.findDatabase(ctx); err != nil || database == s.Database || s.engine.Topology.Home.IsCalled(s.engine.Schema.Dialect, database) {
		return err
	}
	return s.deny(fmt.Sprintf("the database %q", database), "use "+s.Database)
}

func (s *Session) findDatabase(ctx context.Context) error {
	if s.Database != "" {
		return nil
	}
	if !s.engine.Schema.Dialect.Networked {
		s.Database = "main"
		return nil
	}
	return dialect.One(s.apart(ctx), s.atHome(), "SELECT DATABASE()", &s.Database)
}

func (s *Session) facade(ctx context.Context, st *statement) (*facade.Facade, error) {
	f := &facade.Facade{Topology: s.engine.Topology, Confined: s.Confined, Shard: s.base.Owners.AnyShard, Read: s.readOn}
	for _, t := range s.engine.Schema.Tables() {
		f.Tables = append(f.Tables, t.Name)
	}
	var err error
	if _, shows := facade.ShowOf(s.engine.Schema.Dialect, st.SQL, st.words); shows || s.Confined ||
		strings.Contains(dialect.Fold(st.SQL), facade.InformationSchema) {
		err = s.findDatabase(ctx)
	}
	f.Database = s.Database
	return f, err
}

// readOn runs a read of the session's own on one database.
func (s *Session) readOn(ctx context.Context, shard *topology.Shard, stmt sqlplan.Statement) (rows.Result, error) {
	direct := s.engine.NewSession(&route.Pin{Shard: shard})
	if s.HoldsConnections() { // it may hold the shard's last one
		direct.Tx, direct.Owners = s.tx.session.Tx, s.tx.session.Owners
	}
	return s.readAll(route.Primary(ctx), &direct, stmt)
}

// limited returns the edit that gives a SELECT a LIMIT. It keeps one that the statement has, unless always is true.
func limited(ws sqlplan.Words, limit uint64, always bool) []sqlplan.Edit {
	if !ws.Is(0, "SELECT", "WITH", "(") || ws.Has("INTO", "UPDATE", "DELETE") && !ws.Has("FOR") {
		return nil
	}
	inner := slices.ContainsFunc(ws, func(w sqlplan.Word) bool { return w.Sym == "LIMIT" && w.Depth == 1 })
	if wrapped := ws.Is(0, "(") && ws.Find(")") == len(ws)-1; !always && (ws.Has("LIMIT") || (wrapped && inner)) {
		return nil
	}
	from, to := ws.Find("LIMIT", "FOR", "LOCK"), ws.Find("FOR", "LOCK")
	return []sqlplan.Edit{{Span: sqlplan.Span{Start: ws.At(from - 1).End, End: ws.At(to - 1).End},
		Statement: sqlplan.Statement{SQL: fmt.Sprint(" LIMIT ", limit, " ")}}}
}
