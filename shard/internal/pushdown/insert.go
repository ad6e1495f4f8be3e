package pushdown

import (
	"database/sql/driver"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// insertedFields returns the columns that an INSERT fills, in its order.
func (p *planner) insertedFields() (fields []dialect.Field) {
	all := p.home.Tables[p.Write.Home]
	if p.Target != nil {
		all = p.shard.Tables[p.Target.Name]
	}
	if p.Write.Columns == nil {
		return slices.DeleteFunc(slices.Clone(all), func(f dialect.Field) bool { return f.Unlisted })
	}
	for _, name := range p.Write.Columns {
		field := dialect.Field{Name: name} // the database reports one that it lacks
		if at := slices.IndexFunc(all, func(f dialect.Field) bool { return strings.EqualFold(f.Name, name) }); at >= 0 {
			field = all[at]
		}
		fields = append(fields, field)
	}
	return fields
}

// insertSelected reads the rows of an INSERT ... SELECT, and inserts them.
func (p *planner) insertSelected() error {
	fields := p.insertedFields()
	values := make([]stored, len(fields))
	var names, columns []text
	for i, field := range fields {
		name := sql("shardgene_column" + strconv.Itoa(i))
		values[i], names, columns = stored{expr: name, Type: field.Type}, append(names, name), append(columns, sql(dialect.Quote(field.Name)))
	}
	tail, err := p.tailForValues(fields, values)
	if err != nil {
		return err
	}
	rows, err := p.readValues(values, func(items text) text {
		return fill("WITH shardgene_rows (%s) AS (%s %s) SELECT %s FROM shardgene_rows",
			join(", ", names...), p.prefix(), p.original(p.Write.Query), items)
	})
	if err != nil {
		return err
	}
	for _, batch := range inBatches(rows, keysPerWrite) {
		lists := make([]text, len(batch))
		for i, row := range batch {
			lists[i] = fill("(%s)", join(",", row...))
		}
		insert := fill("%s (%s) VALUES %s %s", p.original(p.Write.Head), join(",", columns...), join(",", lists...), tail)
		if err := p.Databases.Write(Step{Statement: insert}); err != nil {
			return err
		}
	}
	return nil
}

// tailForValues returns the INSERT's upsert with VALUES(column) for each selected column that it names.
func (p *planner) tailForValues(fields []dialect.Field, values []stored) (text, error) {
	var parts []text
	tail := p.Write.Tail
	for _, name := range p.NamesIn(tail) {
		if name.Doubtful || name.In != nil || p.Top == nil || (name.Qualifier == "" && !p.shard.lacks(p.Target, name.Column)) {
			continue
		}
		for _, source := range p.Top.Sources {
			isOwn := p.answersTo(source, name.Qualifier) && source.Alias != p.Target.Name
			at := p.positionOf(source, name.Column)
			if (isOwn || name.Qualifier == "") && at >= 0 && at < len(fields) {
				parts = append(parts, p.original(sqlplan.Span{Start: tail.Start, End: name.Start}), sql(" VALUES("+dialect.Quote(fields[at].Name)+") "))
				tail.Start, values[at].exact = name.End, values[at].exact || !p.isCopiedTo(name, fields[at].Name)
				break
			}
			if isOwn {
				return text{}, p.refuse("its upsert reads "+p.quote(name.Span)+", which is not inserted", "select that column too")
			}
		}
	}
	return join("", append(parts, p.original(tail))...), nil
}

// isCopiedTo reports whether a name in an upsert is the whole value of an assignment to the column.
func (p *planner) isCopiedTo(name sqlplan.Name, column string) bool {
	before := p.NamesIn(sqlplan.Span{Start: p.Write.Tail.Start, End: name.Start})
	if len(before) == 0 || !strings.EqualFold(before[len(before)-1].Column, column) {
		return false
	}
	between := strings.TrimSpace(p.Plan.Text(sqlplan.Span{Start: before[len(before)-1].End, End: name.Start}))
	after := strings.TrimSpace(p.Plan.Text(sqlplan.Span{Start: name.End, End: p.Write.Tail.End}))
	return between == "=" && (after == "" || after[0] == ',')
}

// positionOf returns where the outermost SELECT has a column of the source, or -1.
func (p *planner) positionOf(source *sqlplan.Source, column string) int {
	items := p.Top.Items
	if len(items) == 1 && len(p.Top.Sources) == 1 && items[0].Star && source.Inner != nil && source.Renamed == nil &&
		!slices.ContainsFunc(source.Inner.Items, isStar) {
		return slices.IndexFunc(source.Inner.Items, func(it sqlplan.Item) bool { return it.Name == column })
	}
	if slices.ContainsFunc(items, isStar) {
		return -1
	}
	return slices.IndexFunc(items, func(it sqlplan.Item) bool {
		name := p.NameAt(it.Span)
		return name != nil && name.Column == column && (p.answersTo(source, name.Qualifier) || len(p.Top.Sources) == 1 || p.owns(source, *name))
	})
}

// insertSubqueries reads the values of an INSERT that has subqueries among them.
func (p *planner) insertSubqueries() error {
	fields, cells, subqueries := p.insertedFields(), p.Write.Cells, p.Write.Subqueries
	var values []stored
	var spans []sqlplan.Span
	for i, cell := range cells {
		if left := slices.DeleteFunc(slices.Clone(subqueries), cell.Contains); len(left) < len(subqueries) && i < len(fields) && p.over(cell) {
			values, spans, subqueries = append(values, stored{expr: p.original(cell), Type: fields[i].Type}), append(spans, cell), left
		}
	}
	readsTarget := func(s *sqlplan.Select) bool {
		return slices.ContainsFunc(s.Sources, func(source *sqlplan.Source) bool { return source.Table == p.Target })
	}
	switch {
	case p.Plan.Insert != nil && p.Plan.Insert.Len > 1 && slices.ContainsFunc(p.Selects, readsTarget):
		return p.refuse("its rows have subqueries on the table that they go into", "read those values first, and pass them as arguments")
	case p.Plan.Insert != nil && p.Plan.Insert.Len > 1:
		return p.rowByRow()
	case len(subqueries) > 0 || values == nil:
		return p.refuse("it has a subquery that is not a value of its row", "read that value first, and pass it as an argument")
	}
	rows, err := p.readValues(values, func(items text) text { return fill("%s SELECT %s", p.prefix(), items) })
	if err != nil || len(rows) == 0 {
		return err
	}
	return p.Databases.Write(Step{Statement: p.withCells(spans, rows[0])})
}

// withCells returns the INSERT with other values in some places, which are in the order of the text.
func (p *planner) withCells(spans []sqlplan.Span, values []text) text {
	var parts []text
	done := p.Write.Head.Start
	for i, span := range spans {
		parts, done = append(parts, p.original(sqlplan.Span{Start: done, End: span.Start}), fill(" %s ", values[i])), span.End
	}
	return join("", append(parts, p.original(p.restFrom(done)))...)
}

func (p *planner) rowByRow() error {
	for row := range p.Plan.Insert.Len {
		if err := p.Databases.Write(Step{Statement: p.Plan.RenderInsert(sqlplan.Share{Args: p.Args}, []int{row}, true)}); err != nil {
			return err
		}
	}
	return nil
}

// These find the two names in id = LAST_INSERT_ID(id), which only has the server report the stored row's id.
var (
	reportsID    = regexp.MustCompile(`(?i)^[^=,()]+=\s*LAST_INSERT_ID\s*\(`)
	endsInReport = regexp.MustCompile(`(?i)LAST_INSERT_ID\s*\(\s*$`)
)

// ErrStranger means that an INSERT cannot be applied to another owner's row.
var ErrStranger = errors.New("shard: the row is another owner's")

// MeetStranger runs an INSERT that tolerates duplicates, and was undone since another owner's row has a value of its look-up
// column. A batch is sent row by row. An upsert is sent with that row's own keys, and so meets it on its shard.
func MeetStranger(job Job, column *table.Column, value driver.Value) error {
	p, err := newPlanner(job)
	if err != nil {
		return err
	}
	insert := job.Plan.Insert
	if insert.Len > 1 {
		return p.rowByRow()
	}
	isKey := func(c *table.Column) bool { return c != nil && c != column && (c.Primary || c.Role != table.Plain) }
	var keys []stored
	var spans []sqlplan.Span
	fields, found := p.insertedFields(), 0
	for i, field := range fields {
		if c := p.Target.Columns[dialect.Fold(field.Name)]; isKey(c) && i < len(p.Write.Cells) {
			keys, spans = append(keys, stored{expr: sql(dialect.Quote(field.Name)), Type: field.Type}), append(spans, p.Write.Cells[i])
			if c.Primary {
				found++
			}
		}
	}
	// Nothing must read the keys, which are replaced. That includes SQLite's rowid.
	readsKey := func(name sqlplan.Name) bool {
		reports := insert.Upsert.Contains(name.Span) && (reportsID.MatchString(p.Plan.SQL[name.Start:insert.Upsert.End]) ||
			endsInReport.MatchString(p.Plan.SQL[insert.Upsert.Start:name.Start]))
		return (isKey(p.Target.Columns[name.Column]) && !reports) || slices.Contains([]string{"rowid", "oid", "_rowid_", "_rowid"}, name.Column)
	}
	isComputed := func(cell sqlplan.Span) bool { return slices.ContainsFunc(p.NamesIn(cell), readsKey) }
	// In AS new (a, b) a key gets another name.
	renames := len(p.Write.Cells) > 0 && p.Has(sqlplan.Span{Start: p.Write.Cells[len(p.Write.Cells)-1].End, End: insert.Upsert.Start}, "(")
	// With its primary key, the row is met before any other.
	listed := found == len(slices.DeleteFunc(slices.Clone(p.Target.InOrder), func(c *table.Column) bool { return !c.Primary || c == column }))
	if keys == nil || insert.Upsert.Empty() || renames || slices.ContainsFunc(p.Write.Cells, isComputed) ||
		slices.ContainsFunc(p.NamesIn(insert.Upsert), readsKey) ||
		(!listed && len(p.Target.Unique) > 2) {
		return ErrStranger
	}
	p.Databases.Lock(&sqlplan.Locking{All: true})
	rows, err := p.readValues(keys, func(items text) text {
		return fill("SELECT %s FROM %s WHERE %s = %s", items, sql(dialect.Quote(p.Target.Name)), sql(dialect.Quote(column.Name)),
			placeholders(value))
	})
	switch {
	case err != nil:
		return err
	case len(rows) == 0 && job.Locked: // this is the second try already
		return ErrStranger
	case len(rows) == 0: // it has gone meanwhile
		return p.rowByRow()
	}
	return p.Databases.Write(Step{Statement: p.withCells(spans, rows[0])})
}
