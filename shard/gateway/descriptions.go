package gateway

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/send"
	"github.com/shardgene/shardgene/shard/internal/session"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// The servers' driver hides a column's length, its table and its keys. Clients need them, as to tell a boolean from a TINYINT. So
// they are taken from the description of the column that a result's column comes from.

const (
	descriptionsLast = 10 * time.Second
	// mostDescribed limits the tables of a statement whose columns are sought.
	mostDescribed = 256
)

// description is a stored column.
type description struct {
	table, name string
	// dataType is as in "varchar", and columnType as in "varchar(20)".
	dataType, columnType, key, extra string
	characters                       uint64
}

// descriptions caches all of them, by the lower-case names of table and column.
type descriptions struct {
	mu     sync.Mutex
	all    map[[2]string]*description
	readAt time.Time
}

func number(text string) uint64 {
	n, _ := strconv.ParseUint(text, 10, 64) // NULL counts as 0
	return n
}

// each runs a query of the gateway's own, and visits its rows as text.
func (g *Gateway) each(ctx context.Context, query string, visit func(row []string)) error {
	s, err := session.New(g.cluster.Engine, g.options())
	if err != nil {
		return err
	}
	defer s.Close()
	result, err := s.Run(ctx, session.Call{Statement: sqlplan.Statement{SQL: query}, Want: send.Rows})
	if err != nil {
		return err
	}
	defer result.Rows.Close()
	for {
		row, err := result.Rows.Next()
		if row == nil {
			return err
		}
		texts := make([]string, len(row))
		for i, column := range result.Rows.Columns() {
			if row[i] != nil {
				texts[i] = string(session.AppendText(nil, row[i], column))
			}
		}
		visit(texts)
	}
}

// currentDescriptions keeps the old ones while home is down.
func (g *Gateway) currentDescriptions(ctx context.Context) map[[2]string]*description {
	d := &g.descriptions
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.readAt) < descriptionsLast {
		return d.all
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), descriptionsLast/2)
	defer cancel()
	all := map[[2]string]*description{}
	err := g.each(ctx, "SELECT TABLE_NAME, COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, COLUMN_KEY, EXTRA, CHARACTER_MAXIMUM_LENGTH "+
		"FROM information_schema.COLUMNS", func(row []string) {
		all[[2]string{dialect.Fold(row[0]), dialect.Fold(row[1])}] = &description{row[0], row[1], row[2], row[3], row[4], row[5], number(row[6])}
	})
	if d.readAt = time.Now(); err == nil {
		d.all = all
	}
	return d.all
}

// described returns a function that finds the description for a column of the statement's result, by its name. That returns nil
// for an expression, and if it is in doubt.
func (g *Gateway) described(ctx context.Context, query string) func(name string) *description {
	ws, _ := sqlplan.WordsOf(g.cluster.Schema.Dialect.Syntax, query)
	var tables []string
	for _, at := range ws.Tables() {
		if ws.Is(at+1, ".") {
			at += 2
		}
		tables = append(tables, dialect.Fold(ws.At(at).Name))
	}
	if tables == nil || len(tables) > mostDescribed {
		return func(string) *description { return nil }
	}
	for i, w := range ws {
		if query[w.Start] == '\'' && ws.Is(i+1, ",", "FROM") { // it may be an alias
			ws[i].Name = strings.Trim(query[w.Start:w.End], "'")
		}
	}
	all, renamed := g.currentDescriptions(ctx), aliasesOf(ws)
	return func(name string) (found *description) {
		name = dialect.Fold(name)
		for hops := 0; hops < 8; hops++ { // through the subqueries
			if from, isAlias := renamed[name]; isAlias {
				name = from
			}
		}
		for _, table := range tables {
			switch d := all[[2]string{table, name}]; {
			case d == nil || d == found:
			case found == nil:
				found = d
			case found.columnType != d.columnType:
				return nil
			default:
				found = &description{name: d.name, dataType: d.dataType, columnType: d.columnType, characters: d.characters}
			}
		}
		return found
	}
}

// aliasesOf maps each alias in a select list to its column, or to "" for an expression.
func aliasesOf(ws sqlplan.Words) map[string]string {
	renamed := map[string]string{}
	for i, first := range ws {
		if first.Sym != "SELECT" {
			continue
		}
		for start, end := i+1, i+1; start <= len(ws); end++ {
			if w := ws.At(end); end < len(ws) && (w.Depth > first.Depth || (w.Depth == first.Depth && !ws.Is(end, ",", "FROM", "UNION"))) {
				continue
			}
			item := slices.DeleteFunc(slices.Clone(ws[start:end].Drop("DISTINCT")), func(w sqlplan.Word) bool { return w.Sym == "AS" })
			if last := len(item) - 1; last > 0 && item[last].Name != "" && !item.Is(last-1, ".") {
				alias, column := dialect.Fold(item[last].Name), ""
				if last == 1 || (last == 3 && item.Is(1, ".")) {
					column = dialect.Fold(item[last-1].Name)
				}
				if column != alias {
					renamed[alias] = column
				}
			}
			if start = end + 1; !ws.Is(end, ",") {
				break
			}
		}
	}
	return renamed
}
