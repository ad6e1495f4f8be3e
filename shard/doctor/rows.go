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
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/table"
)

const (
	examplesShown = 3
	progressEvery = 10_000
	// A shard is lopsided if it has this much more than its genes' share, of enough rows to tell.
	lopsided, enoughRows = 1.5, 1000
)

func (c *checker) checkRows(ctx context.Context, shards []*shardState) {
	for _, table := range c.file.Tables {
		before := len(c.findings)
		var scanned []*shardState
		var counts []string
		rows, total, genes := map[*shardState]int{}, 0, 0
		for _, p := range shards {
			if p.scannable[table.Name] {
				rows[p] = c.scan(ctx, p, table)
				scanned, counts = append(scanned, p), append(counts, fmt.Sprint(p.Name, " ", rows[p]))
				total, genes = total+rows[p], genes+p.genes()
			}
		}
		if len(scanned) == 0 {
			continue
		}
		if len(c.findings) == before {
			c.on("placement", "cluster").ok("all %d rows of %s on %d shards lie where their genes say", total, table.Name, len(scanned))
		}
		if c.hasOld() {
			c.checkParents(ctx, shards, table)
		}
		c.on("rows", "cluster").ok("%s: %s", table.Name, strings.Join(counts, ", "))
		for _, p := range scanned {
			if share := float64(total) * float64(p.genes()) / float64(genes); rows[p] >= enoughRows && share > 0 && float64(rows[p]) > lopsided*share {
				c.on("rows", p.Name).note(LevelWarning, "run shardgene skew on the keys to see which genes are heavy",
					"it has %.1f times its genes' share of %s", float64(rows[p])/share, table.Name)
			}
		}
	}
}

// scan streams the gene columns of every row, and returns the number of rows.
func (c *checker) scan(ctx context.Context, p *shardState, tbl config.Table) (count int) {
	t, names := c.on("placement", p.Name), tbl.GeneColumns()
	values, targets := make([]sql.NullString, len(names)), make([]any, len(names))
	var selection clause.Select
	for i, name := range names {
		selection.Columns, targets[i] = append(selection.Columns, clause.Column{Name: name}), &values[i]
	}
	rows, err := p.db.WithContext(ctx).Table("?", clause.Table{Name: tbl.Name + p.Suffix}).Clauses(selection).Rows()
	if t.failed(err) {
		return 0
	}
	defer rows.Close()
	rules := c.rules()
	described, err := table.New(namesOf(tbl), nil, table.Rules{Lineage: c.lineage(), Formats: rules.Formats, HasOld: rules.HasOld()})
	if t.failed(err) {
		return 0
	}
	columns := described.Carriers
	var misplaced, keyless int
	var empty, ownNumber string
	withChildren := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !c.hasOld() || !c.hasChildren(tbl, name) })
	var examples, keylessExamples []string
	for rows.Next() && !t.failed(rows.Scan(targets...)) {
		count++
		if count%progressEvery == 0 && c.Progress != nil {
			c.Progress(progressEvery)
		}
		if tbl.Key != "" && !values[0].Valid {
			keyless++
			if keyless <= examplesShown {
				keylessExamples = append(keylessExamples, identify(names, values))
			}
			continue
		}
		for i, name := range names {
			if values[i].Valid && (values[i].String == "" || values[i].String == "0") && slices.Contains(withChildren, name) {
				empty = name
			}
		}
		ownNumber = cmp.Or(ownNumber, c.ownNumber(tbl, names, values))
		problem := p.misplacement(rules.PlaceStored(columns, values))
		if problem == "" {
			continue
		}
		misplaced++
		if misplaced <= examplesShown {
			examples = append(examples, identify(names, values)+" "+problem)
		}
	}
	t.failed(rows.Err())
	if empty != "" {
		t.note(LevelWarning, "set it to NULL, or give those rows a number", "%s has an empty %s, which a join matches only to the parentless rows of its own shard", tbl.Name+p.Suffix, empty)
	}
	if ownNumber != "" {
		t.note(LevelWarning, "if the application still makes that number itself, leave it empty for Create to fill in, or take it from gen.Next",
			"%s has a row with both a new and an old number, and each statement by the old one must first look it up: %s", tbl.Name+p.Suffix, ownNumber)
	}
	if keyless > 0 {
		t.note(LevelFailure, c.addKey(ctx, p, tbl), "%s has %d rows without a %s: %s", tbl.Name+p.Suffix, keyless, tbl.Key, strings.Join(keylessExamples, "; "))
	}
	if misplaced > 0 {
		t.note(LevelFailure, "first check the config's layout and old_below; then copy each row to the shard of its gene before you delete it here, and find what wrote it without the plugin",
			"%s has %d misplaced of %d rows: %s", tbl.Name+p.Suffix, misplaced, count, strings.Join(examples, "; "))
	}
	return count
}

// ownNumber identifies a row that was made after the boundary, and yet was given an old number. It is empty for any other.
func (c *checker) ownNumber(table config.Table, names []string, values []sql.NullString) string {
	var hasOld, hasNew bool
	for i := 0; i < len(names) && len(table.Numbers) > 1 && c.hasOld(); i++ {
		if number := values[i].String; number != "" && number != "0" && slices.Contains(table.Numbers, names[i]) {
			old := c.isOld(number)
			hasOld, hasNew = hasOld || old, hasNew || !old
		}
	}
	if hasOld && hasNew {
		return identify(names, values)
	}
	return ""
}

func identify(names []string, values []sql.NullString) string {
	cells := make([]string, len(names))
	for i, name := range names {
		cells[i] = fmt.Sprintf("%s=%.40s", name, values[i].String)
		if !values[i].Valid {
			cells[i] = name + "=NULL"
		}
	}
	return "(" + strings.Join(cells, ", ") + ")"
}

// rules are those by which the plugin places a row.
func (c *checker) rules() *placement.Rules {
	rules := placement.NewRules(c.layout, nil)
	if c.hasOld() {
		rules.IsOld = func(id orderno.ID) bool { return c.isOld(id.String()) }
	}
	for _, t := range c.lineage() {
		rules.Formats.Add(t.Formats)
	}
	return &rules
}

// misplacement says why some of a row's columns would not lead to the shard.
func (p *shardState) misplacement(row placement.StoredPlacement) string {
	switch invalid := cmp.Or(row.Unreadable, row.Lacking); {
	case invalid != nil:
		return "has no valid " + invalid.Name
	case row.Clash != nil:
		return fmt.Sprintf("has both gene %d and gene %d", row.Gene, row.ClashGene)
	case row.Gene < 0:
		return "has no gene"
	case p.record.Owner(row.Gene) != p.Name && p.record.Genes[row.Gene].State == catalog.Steady:
		return fmt.Sprintf("has gene %d and belongs on %q", row.Gene, p.record.Owner(row.Gene))
	}
	return ""
}
