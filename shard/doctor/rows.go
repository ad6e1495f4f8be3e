package doctor

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/schema"
)

const (
	examplesShown = 3
	progressEvery = 10_000
	// A shard is lopsided if it has this much more than its genes' share, of enough rows to tell.
	lopsided, enoughRows = 1.5, 1000
)

func (e *exam) checkRows(ctx context.Context, patients []*patient) {
	for _, table := range e.file.Tables {
		before := len(e.findings)
		var scanned []*patient
		var counts []string
		rows, total, genes := map[*patient]int{}, 0, 0
		for _, p := range patients {
			if p.scannable[table.Name] {
				rows[p] = e.scan(ctx, p, table)
				scanned, counts = append(scanned, p), append(counts, fmt.Sprint(p.Name, " ", rows[p]))
				total, genes = total+rows[p], genes+p.genes()
			}
		}
		if len(scanned) == 0 {
			continue
		}
		if len(e.findings) == before {
			e.on("placement", "cluster").ok("all %d rows of %s on %d shards lie where their genes say", total, table.Name, len(scanned))
		}
		if e.hasOld() {
			e.checkParents(ctx, patients, table)
		}
		e.on("rows", "cluster").ok("%s: %s", table.Name, strings.Join(counts, ", "))
		for _, p := range scanned {
			if share := float64(total) * float64(p.genes()) / float64(genes); rows[p] >= enoughRows && share > 0 && float64(rows[p]) > lopsided*share {
				e.on("rows", p.Name).note(LevelWarning, "run shardgene skew on the keys to see which genes are heavy",
					"it has %.1f times its genes' share of %s", float64(rows[p])/share, table.Name)
			}
		}
	}
}

// scan streams the gene columns of every row, and returns the number of rows.
func (e *exam) scan(ctx context.Context, p *patient, table config.Table) (count int) {
	t, names := e.on("placement", p.Name), table.GeneColumns()
	values, targets := make([]sql.NullString, len(names)), make([]any, len(names))
	var selection clause.Select
	for i, name := range names {
		selection.Columns, targets[i] = append(selection.Columns, clause.Column{Name: name}), &values[i]
	}
	rows, err := p.db.WithContext(ctx).Table("?", clause.Table{Name: table.Name + p.Suffix}).Clauses(selection).Rows()
	if t.failed(err) {
		return 0
	}
	defer rows.Close()
	rules := e.rules()
	columns := rules.ColumnsOf(namesOf(table))
	var misplaced, keyless int
	var empty string
	withChildren := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !e.hasOld() || !e.hasChildren(table, name) })
	var examples, keylessExamples []string
	for rows.Next() && !t.failed(rows.Scan(targets...)) {
		if count++; count%progressEvery == 0 && e.Progress != nil {
			e.Progress(progressEvery)
		}
		if table.Key != "" && !values[0].Valid {
			if keyless++; keyless <= examplesShown {
				keylessExamples = append(keylessExamples, identify(names, values))
			}
			continue
		}
		for i, name := range names {
			if values[i].Valid && (values[i].String == "" || values[i].String == "0") && slices.Contains(withChildren, name) {
				empty = name
			}
		}
		problem := p.misplacement(rules.PlaceStored(columns, values))
		if problem == "" {
			continue
		}
		if misplaced++; misplaced <= examplesShown {
			examples = append(examples, identify(names, values)+" "+problem)
		}
	}
	t.failed(rows.Err())
	if empty != "" {
		t.note(LevelWarning, "set it to NULL, or give those rows a number", "%s has an empty %s, which a join matches only to the parentless rows of its own shard", table.Name+p.Suffix, empty)
	}
	if keyless > 0 {
		t.note(LevelFailure, e.addKey(ctx, p, table), "%s has %d rows without a %s: %s", table.Name+p.Suffix, keyless, table.Key, strings.Join(keylessExamples, "; "))
	}
	if misplaced > 0 {
		t.note(LevelFailure, "copy each row to the shard of its gene and delete it here, or correct its columns; then find what wrote it without the plugin",
			"%s has %d misplaced of %d rows: %s", table.Name+p.Suffix, misplaced, count, strings.Join(examples, "; "))
	}
	return count
}

func identify(names []string, values []sql.NullString) string {
	cells := make([]string, len(names))
	for i, name := range names {
		if cells[i] = fmt.Sprintf("%s=%.40s", name, values[i].String); !values[i].Valid {
			cells[i] = name + "=NULL"
		}
	}
	return "(" + strings.Join(cells, ", ") + ")"
}

// rules are those by which the plugin places a row.
func (e *exam) rules() *schema.Rules {
	rules := &schema.Rules{Layout: e.layout}
	if e.hasOld() {
		rules.IsOld = func(id orderno.ID) bool { return e.isOld(id.String()) }
	}
	return rules
}

// misplacement says why some of a row's columns would not lead to the shard.
func (p *patient) misplacement(row schema.StoredPlacement) string {
	switch invalid := cmp.Or(row.Unreadable, row.Lacking); {
	case invalid != nil:
		return "has no valid " + invalid.Name
	case row.Clash != nil:
		return fmt.Sprintf("has both gene %d and gene %d", row.Gene, row.ClashGene)
	case row.Gene < 0:
		return "has no gene"
	case p.owners[row.Gene] != p.Name && !slices.Contains(p.guests, row.Gene):
		return fmt.Sprintf("has gene %d and belongs on %q", row.Gene, p.owners[row.Gene])
	}
	return ""
}
