package shard

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// routeInsert sends each row to the shard of its gene.
func (c *conn) routeInsert(ctx context.Context, r *route, pin pin) error {
	insert := r.plan.Insert
	var genes sqlplan.Genes
	var rows [][]int // nil while all go to one shard
	var old oldUses
	for i, row := range insert.Rows {
		gene, err := c.rowGene(r, row, &old)
		if err != nil {
			return err
		}
		owner, w, err := c.owner(ctx, gene)
		if err != nil {
			return err
		}
		if pin.slot != nil && owner != pin.slot {
			if slices.Contains(pin.sought, gene) {
				return geneLeft(r, gene, pin.slot)
			}
			return refuse(ErrGeneMismatch, r.table(), fmt.Sprintf("a row of gene %d belongs on %q, not on %q", gene, owner.name, pin.slot.name),
				"create it without choosing the shard")
		}
		if err := c.checkKeyFits(r, owner, insert.Table.Carriers[0], row.Values[0]); err != nil {
			return err
		}
		if at := r.add(gene, owner, w); at > 0 || rows != nil {
			if rows == nil {
				rows = [][]int{upTo(i)}
			}
			if at == len(rows) {
				rows = append(rows, nil)
			}
			rows[at] = append(rows[at], i)
		}
		genes.Add(gene)
	}
	if err := c.checkUpsert(r); err != nil {
		return err
	}
	if len(rows) > 1 && !c.cluster.dialect.Returning &&
		slices.ContainsFunc(c.cluster.tableNamed(insert.Table.Name).perShard, func(key uniqueKey) bool { return key.fields[0].AutoIncrement }) {
		return cannotMerge(r, "their auto-increment ids cannot all be returned")
	}
	if r.rows = rows; rows == nil && r.dropUpsert {
		r.rows = [][]int{upTo(len(insert.Rows))}
	}
	if err := c.checkOldUses(ctx, r, old, ErrGeneMismatch); err != nil {
		return err
	}
	return c.checkAssignments(ctx, r, &genes)
}

// rowGene returns the one gene of a new row's key, numbers and parents, and adds its old numbers to old.
func (c *conn) rowGene(r *route, row sqlplan.Row, old *oldUses) (gene int, err error) {
	table := r.plan.Insert.Table
	var source *sqlplan.Column
	for i, column := range table.Carriers {
		s := scalarIn(column, row.Values[i], r.args)
		if c.explaining && column.Role == sqlplan.Number && s.blank() {
			continue
		}
		switch own, err := c.cluster.storedGene(table.Name, column, s); {
		case err != nil:
			return 0, err
		case own == sqlplan.OldGene:
			old.add(column, gene, s) // the key came first
		case own < 0:
		case source == nil:
			gene, source = own, column
		case own != gene:
			return 0, refuse(ErrGeneMismatch, table.Name,
				fmt.Sprintf("%s has gene %d, but %s %d has gene %d", source.Name, gene, column.Name, s.n, own),
				"leave numbers zero for Create to fill in, and keep a row with the owner it was made for")
		}
	}
	if source == nil {
		return 0, missingGene(table)
	}
	return gene, nil
}

func missingGene(table *sqlplan.Table) error {
	wanted := table.Carriers[0]
	if i := slices.IndexFunc(table.Carriers, func(c *sqlplan.Column) bool { return c.Role != sqlplan.Number }); i >= 0 {
		wanted = table.Carriers[i]
	}
	return refuse(ErrNoShardKey, table.Name, "a new row has no "+wanted.Name, "set it before Create, or in a BeforeCreate hook")
}

// checkUpsert keeps an upsert from giving its gene to another gene's row. That
// takes a conflict on a value that carries no gene.
func (c *conn) checkUpsert(r *route) error {
	insert := r.plan.Insert
	if !insert.Rewrites {
		return nil
	}
	table := c.cluster.tableNamed(insert.Table.Name)
	risky := slices.ContainsFunc(table.perShard, func(key uniqueKey) bool {
		return !key.fields[0].AutoIncrement || insert.Named[sqlplan.Fold(key.fields[0].DBName)]
	})
	switch {
	case !risky:
		return nil
	case (c.freshNumbers || c.newRows) && insert.OnlyRewrites:
		// This is how GORM inserts children. New rows cannot conflict by their numbers, so
		// any conflict is with a stranger's row, and is best left an error.
		r.dropUpsert = true
		return nil
	}
	return refuse(ErrKeyChange, table.Name, "the upsert overwrites a gene column, and could meet another owner's row through a unique key that has no gene",
		"name the columns to update with clause.AssignmentColumns and leave out the key, numbers and parents; or Omit the association that GORM is saving")
}

// checkAssignments lets a gene column change only to a value of the gene that
// every changed row has. inserted holds the genes of an upsert's rows.
func (c *conn) checkAssignments(ctx context.Context, r *route, inserted *sqlplan.Genes) error {
	var old oldUses
	for _, a := range r.plan.Assignments {
		s := scalarIn(a.Column, a.Value, r.args)
		gene, err := c.cluster.storedGene(a.Table.Name, a.Column, s)
		// An old row may have no number. In a unique column, only NULL may repeat.
		if a.Column.MayBeOld && a.Column.Role == sqlplan.Number && s.blank() {
			if s.kind == sqlplan.Null || a.Column.MayBeZero {
				continue
			}
			gene, err = sqlplan.OldGene, nil
		}
		if err == nil && gene == sqlplan.NoGene && (a.Column.Detachable || (a.Column.NotNull && s.kind == sqlplan.Null)) {
			continue // the row keeps its gene in another column, or the database refuses
		}
		changed := r.genes(c.cluster, a.Cond)
		if inserted != nil {
			changed = *inserted
		}
		if gene == sqlplan.OldGene && !changed.Any {
			for gene := range changed.All() {
				old.add(a.Column, gene, s)
			}
			continue
		}
		if err == nil && gene >= 0 && changed.Within(gene) {
			r.assigned.Add(gene)
			continue
		}
		if changed.Any && err == nil && gene != sqlplan.NoGene && !slices.ContainsFunc(r.plan.Groups, func(g sqlplan.Group) bool { return g.Cond != nil }) {
			return refuse(ErrNoShardKey, a.Table.Name, "the update sets "+a.Column.Name+" on rows whose gene is not known",
				"add a condition on the key or a number, or Omit the column")
		}
		return refuse(ErrKeyChange, a.Table.Name, "the new value of "+a.Column.Name+" is not known to have the gene of every row that it is set on",
			"Omit the column, or create a new row for the new owner and delete the old one")
	}
	return c.checkOldUses(ctx, r, old, ErrKeyChange)
}
