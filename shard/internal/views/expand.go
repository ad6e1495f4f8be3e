package views

import (
	"context"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// deepest limits views within views.
const deepest = 8

// Expand writes the query of each view that reaches a sharded table in the place of its name.
func (w *Watcher) Expand(plan *sqlplan.Plan, args []any) (*sqlplan.Plan, []any) {
	if w == nil || w.reaching.Load() == nil || len(*w.reaching.Load()) == 0 || plan.Params() != len(args) {
		return plan, args
	}
	for range deepest {
		edits := w.expansions(plan.SQL)
		if edits == nil {
			break
		}
		expanded := w.Schema.Plans().Rewrite(sqlplan.Statement{SQL: plan.SQL, Args: args}, edits)
		plan, args = w.Schema.Plans().Plan(expanded.SQL), expanded.Args
	}
	return plan, args
}

func (w *Watcher) expansions(sql string) (edits []sqlplan.Edit) {
	text, syntax := dialect.Fold(sql), w.Schema.Dialect.Syntax
	views := slices.DeleteFunc(slices.Clone(*w.reaching.Load()), func(r Reach) bool {
		return r.Query == "" || !strings.Contains(text, r.usedBy) || w.isWhole(r, sqlplan.Mentions{})
	})
	if len(views) == 0 {
		return nil
	}
	ws, _ := sqlplan.WordsOf(syntax, sql)
	if !isExpandable(ws) {
		return nil
	}
	for _, at := range ws.Tables() {
		last := at
		if ws.Is(at+1, ".") && w.Topology.Home.IsCalled(w.Schema.Dialect, ws[at].Name) {
			last = at + 2
		}
		i := slices.IndexFunc(views, func(r Reach) bool { return r.usedBy == dialect.Fold(ws.At(last).Name) })
		if i < 0 || ws.Is(last+1, ".") {
			continue
		}
		query := "(" + views[i].Query + ")"
		if !ws.HasAlias(last) {
			query += " AS " + dialect.Quote(ws[last].Name) + " "
		}
		edits = append(edits, sqlplan.Edit{Span: ws[at : last+1].Span(), Statement: sqlplan.Statement{SQL: query}})
	}
	return edits
}

// isExpandable is true of a SELECT, unless it has a WITH, which may have the view's name, or a locking clause, which would not reach
// into the view's query.
func isExpandable(ws sqlplan.Words) bool {
	for i := range ws {
		if ws.Is(i, "WITH") || ws.BeginsLock(i) {
			return false
		}
	}
	return ws.Is(0, "SELECT", "(")
}

// columnList matches the names that a view gives its query's columns.
var columnList = regexp.MustCompile("^CREATE .*? VIEW (?:`(?:[^`]|``)*`|\"[^\"]*\"|\\w+) (\\(.*?\\)) AS ")

// queryOf returns a SELECT that can stand for a view, in a database of any name. It is empty if the account may not read the view.
func queryOf(ctx context.Context, d *dialect.Dialect, home dialect.Conn, database string, view Reach) (string, error) {
	var created string
	err := dialect.One(ctx, home, "SHOW CREATE VIEW "+dialect.Quote(view.Name), new(string), &created, new(string), new(string))
	if dialect.TableDenied(err) || dialect.NoSuchTable(err) {
		return "", nil
	}
	query := unqualified(d, database, view.Query)
	if list := columnList.FindStringSubmatch(created); list != nil {
		query = fmt.Sprintf("SELECT * FROM (%s) AS shardgene_view %s", query, list[1])
	}
	return query, err
}

// unqualified takes home's name out of a view's query, where MySQL puts it before each table and column. It also writes the quotes
// within strings in the way that the planner reads.
func unqualified(d *dialect.Dialect, home, query string) string {
	query = sqlplan.Quoting{}.Plainly(d.Syntax, query)
	ws, _ := sqlplan.WordsOf(d.Syntax, query)
	starts := ws.Tables()
	for i, word := range slices.Backward(ws) {
		if ws.Is(i+1, ".") && !ws.Is(i-1, ".") && (ws.Is(i+3, ".") || slices.Contains(starts, i)) && strings.EqualFold(word.Name, home) {
			query = query[:word.Start] + query[ws[i+1].End:]
		}
	}
	return query
}

// A view whose tables have left home would break a dump of home. So it is retired: replaced by one that fails for whoever reads it
// there, and that keeps the former query as a value.

var retiredQuery = regexp.MustCompile("^select '([0-9a-f]+)' AS `shardgene_query_1`")

// Retirement returns the statement that retires a view.
func (r Reach) Retirement() string {
	return fmt.Sprintf("CREATE OR REPLACE VIEW %s AS SELECT '%x' AS shardgene_query_1 FROM DUAL "+
		"WHERE UUID_TO_BIN(CONCAT('its tables are on the shards', LEFT(RAND(), 0))) IS NULL", dialect.Quote(r.Name), r.Query)
}

// unretired returns the former query of a retired view.
func unretired(p dialect.Program) (query string, is bool) {
	found := retiredQuery.FindStringSubmatch(p.SQL)
	if found == nil || p.Kind != "view" {
		return "", false
	}
	text, err := hex.DecodeString(found[1])
	return string(text), err == nil
}
