package pushdown

import (
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// A write that reads in other databases first reads and locks what it needs, as one database would. Then:
//
//   - If it changes only tables at home, home runs it as the finish, over the fetched rows.
//   - An INSERT into a sharded table is sent with the rows of its SELECT as values.
//   - An UPDATE or a DELETE is sent for the primary keys of its rows, with the values that other tables give it.

// A write of values stays below these, and so below the limits of any database.
const (
	rowsPerWrite  = 500
	argsPerWrite  = 30_000
	bytesPerWrite = 1 << 20
)

func readFirst(job Job) error {
	job.Locked = true
	p, err := startRead(job)
	if err == nil {
		err = p.checkReadingFirst()
	}
	if err != nil {
		return err
	}
	targets, err := p.targets()
	if err != nil {
		return err
	}
	locking := &sqlplan.Locking{All: job.Plan.LocksExclusively, Strict: !job.Plan.Lenient && p.dialect.Networked}
	for _, t := range targets {
		locking.Exclusive = append(locking.Exclusive, t.name)
	}
	p.Databases.Lock(locking)
	switch {
	case p.Target == nil && !slices.ContainsFunc(targets, func(t *target) bool { return t.Table != nil }):
		return p.writeAtHome()
	case targets != nil:
		return p.writeByKeys(targets)
	case p.Write.Query.Empty():
		return p.insertSubqueries()
	}
	return p.insertSelected()
}

func (p *planner) writeAtHome() error {
	err := p.plan()
	for i := 0; i < len(p.fetches) && err == nil; i++ {
		err = p.run(p.fetches[i])
	}
	if err == nil {
		_, err = p.finish((*writer).whole)
	}
	return err
}

// stored is an expression whose value goes into a column of that type.
type stored struct {
	expr text
	dialect.Type
	// exact is true if the column must not convert the value, since an upsert reads it from there.
	exact bool
}

// readValues selects the expressions with the query that is made for them, and returns the SQL for each value of each row.
func (p *planner) readValues(values []stored, query func(items text) text) ([][]text, error) {
	var items []text
	for _, v := range values {
		for _, format := range p.dialect.ForColumn(v.Type) {
			items = append(items, fill(format+" AS "+valueName(len(items)), v.expr))
		}
	}
	result, err := p.Databases.Read(Step{Statement: query(join(", ", items...))})
	if err != nil {
		return nil, err
	}
	divides := p.Has(sqlplan.Span{End: len(p.Plan.SQL)}, "/")
	for i, at := 0, 0; i < len(values) && len(result.Rows) > 0; i, at = i+1, at+len(p.dialect.ForColumn(values[i].Type)) {
		if problem := p.dialect.CheckStoring(values[i].Type, result.Columns[at], values[i].exact, divides); problem != "" {
			return nil, p.refuse("it stores "+problem, "CAST the value to its column's type")
		}
	}
	all := make([][]text, len(result.Rows))
	for n, row := range result.Rows {
		all[n] = make([]text, len(values))
		for i, at := 0, 0; i < len(values); i, at = i+1, at+len(p.dialect.ForColumn(values[i].Type)) {
			cell := &all[n][i]
			if cell.SQL, cell.Args, err = p.dialect.ToColumn(values[i].Type, p.shard.Session, result.Columns[at:], row[at:]); err != nil {
				return nil, p.refuse(fmt.Sprintf("a value of %.60s %v", values[i].expr.SQL, err), "correct the value, or leave its column out")
			}
		}
	}
	return all, nil
}

// inBatches divides rows of values among statements.
func inBatches(rows [][]text, most int) (batches [][][]text) {
	args, size, start := 0, 0, 0
	for n, row := range rows {
		for _, cell := range row {
			args, size = args+len(cell.Args), size+dialect.PacketSize(cell.SQL, cell.Args)-dialect.PacketSize("", nil)
		}
		if n+1 == len(rows) || n+1-start == most || args >= argsPerWrite/4 || size >= bytesPerWrite {
			batches, args, size, start = append(batches, rows[start:n+1]), 0, 0, n+1
		}
	}
	return batches
}

// prefix returns what comes before the write's verb, such as a WITH clause.
func (p *planner) prefix() text { return p.original(sqlplan.Span{End: p.Write.Head.Start}) }
