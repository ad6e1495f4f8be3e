package pushdown

import (
	stdsql "database/sql"
	"database/sql/driver"
	"fmt"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// Fetched rows lose some column properties, such as NOT NULL, which GORM uses to choose the Go types in a
// map. So the result's column types come from a probe: a query on the real tables that reads no row.

func (p *planner) probe(f *fetch, items []text) (rows.Result, error) {
	empty := *f
	empty.where = []text{sql(p.dialect.Never)}
	query := empty.query(p, items)
	return p.Databases.Read(Step{Statement: query, Mode: Probe, Shape: shapeOf(query.SQL, query.Args)})
}

// shapeOf returns a Step.Shape. An argument may decide a type, as the digits in ROUND(x, ?) do.
func shapeOf(query string, args []any) string {
	for _, arg := range args {
		value, _ := driver.DefaultParameterConverter.ConvertValue(arg)
		if value == nil {
			value = arg // one that only its driver can convert
		}
		query += fmt.Sprintf("\x00%#v", value)
	}
	return query
}

// selectedArgs returns the arguments within select lists and tables. Those of a condition or a LIMIT change no column's type.
func (p *planner) selectedArgs() (args []any) {
	for _, s := range p.Selects {
		for _, it := range s.Items {
			args = append(args, p.original(it.Span).Args...)
		}
	}
	for _, source := range p.Sources {
		if source.Inner == nil {
			args = append(args, p.original(source.Span).Args...)
		}
	}
	if p.Has(p.restFrom(0), "VALUES") {
		return p.Args
	}
	return args
}

// resultTypes holds the types that the probe has found for the result's columns, if any.
type resultTypes []*stdsql.ColumnType

// resultTypes runs the caller's statement as a probe. If the first shard has all the tables, this also raises
// the errors that one database would.
func (p *planner) resultTypes() (resultTypes, error) {
	if !p.dialect.TypedResults {
		return nil, nil
	}
	if p.given != nil {
		return p.given.resultTypes()
	}
	plan := p.Plan
	if plan.HomeTable != "" {
		if plan = p.Schema.Plans().Plan(p.withoutHome()); plan.Problem != "" || plan.HomeTable != "" {
			return nil, nil
		}
	}
	empty, _ := plan.Restrict(func(*table.Table, string) string { return p.dialect.Never })
	result, err := p.Databases.Read(Step{Statement: text{SQL: empty, Args: p.Args}, Mode: Probe, Shape: shapeOf(empty, p.selectedArgs())})
	if plan != p.Plan {
		err = nil // the stand-in tables may have caused it, and the finish reports any real error
	}
	return result.Columns, err
}

// withoutHome returns the statement with an empty stand-in for each unsharded table.
func (p *planner) withoutHome() string {
	bare := &planner{Job: p.Job, Outline: p.Outline, dialect: p.dialect, shard: p.shard}
	for _, source := range p.Sources {
		var columns []text
		for _, field := range p.visible(source) {
			columns = append(columns, sql("NULL AS "+dialect.Quote(field.Name)))
		}
		if source.Table == nil && columns != nil {
			bare.replace(source.Span, fill(" (SELECT %s LIMIT 0) AS %s ", join(", ", columns...), sql(dialect.Quote(source.Alias))))
		}
	}
	bare.keepNames()
	w := bare.newWriter()
	w.whole()
	return w.statement().SQL
}

// apply gives the result the probe's column types. Where the finish returned a different kind of value, its
// own type stays, since MySQL changes some types in a GROUP BY.
func (types resultTypes) apply(result rows.Result) rows.Result {
	for i := 0; i < len(types) && len(types) == len(result.Columns); i++ {
		if dialect.SameValues(types[i], result.Columns[i]) {
			result.Columns[i] = types[i]
		}
	}
	return result
}

// checkAverages refuses a DECIMAL AVG inside a floating-point formula. One database would use more digits of
// that AVG than SUM / COUNT gives.
func (p *planner) checkAverages(result rows.Result) error {
	if p.Top == nil || len(p.Top.Items) != len(result.Columns) {
		return nil
	}
	for i, it := range p.Top.Items {
		for _, a := range p.averages {
			if it.Contains(a.Span) && a.sum.Kind == dialect.Decimal && dialect.IsDouble(result.Columns[i]) {
				return p.refuse(p.quote(it.Span)+" computes with an exact AVG as a float, which would lose digits",
					"write AVG(x * 1e0), or ROUND the AVG and CAST the result AS DECIMAL")
			}
		}
	}
	return nil
}
