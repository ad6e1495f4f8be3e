package doctor

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"

	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/table"
)

const orphansPerQuery = 500

// checkParents holds each child's key against its parent's. An old number has no gene that would tell.
func (c *checker) checkParents(ctx context.Context, shards []*shardState, child config.Table) {
	for _, column := range child.Parents {
		parent, number, known := c.file.Parent(child, column)
		if !known {
			c.on("parents", "cluster").note(LevelWarning, fmt.Sprintf("give the table references: {%s: TABLE.COLUMN}", column),
				"it is not known whose number %s.%s holds, so its keys are not checked", child.Name, column)
		}
		if !known || child.Key == "" || parent.Key == "" {
			continue
		}
		before := len(c.findings)
		able := slices.DeleteFunc(slices.Clone(shards), func(p *shardState) bool { return !p.scannable[child.Name] || !p.scannable[parent.Name] })
		for _, p := range able {
			f := parentCheck{checker: c, child: child, column: column, parent: parent, number: number, orphans: map[string][]string{}}
			f.others = slices.DeleteFunc(slices.Clone(able), func(other *shardState) bool { return other == p })
			f.check(ctx, p)
		}
		if len(c.findings) == before && len(able) > 0 {
			c.on("parents", "cluster").ok("every row of %s has the key of its parent in %s", child.Name, parent.Name)
		}
	}
}

func (c *checker) hasChildren(table config.Table, number string) bool {
	return slices.ContainsFunc(c.file.Tables, func(child config.Table) bool {
		return slices.ContainsFunc(child.Parents, func(column string) bool {
			parent, held, _ := c.file.Parent(child, column)
			return parent.Name == table.Name && held == number
		})
	})
}

// parentCheck is the check of one parent column on one shard.
type parentCheck struct {
	*checker
	child, parent  config.Table
	column, number string
	others         []*shardState
	// orphans holds the keys of children whose parent is not on the shard, by that parent's number.
	orphans map[string][]string

	disagreeing, parted int
	examples            []string
}

func (f *parentCheck) check(ctx context.Context, p *shardState) {
	t := f.on("parents", p.Name)
	if t.failed(f.scan(ctx, p)) || f.disagreeing == 0 {
		return
	}
	level := LevelWarning
	if f.parted > 0 {
		level = LevelFailure
	}
	t.note(level, "give each such row its parent's key; if the parent is on another shard, also copy the row there and delete it here",
		"%s has %d rows whose %s is not that of their parent in %s, %d of them with another gene: %s",
		f.child.Name+p.Suffix, f.disagreeing, f.child.Key, f.parent.Name, f.parted, strings.Join(f.examples, "; "))
}

func (f *parentCheck) scan(ctx context.Context, p *shardState) error {
	strays := catalog.Strays(
		catalog.Link{Table: f.child.Name + p.Suffix, Key: f.child.Key, Number: f.column},
		catalog.Link{Table: f.parent.Name + p.Suffix, Key: f.parent.Key, Number: f.number})
	var number, key string
	var parentKey sql.NullString
	if err := dialect.Each(ctx, p.db.ConnPool, strays, nil, []any{&number, &key, &parentKey}, func() error {
		switch {
		case parentKey.Valid:
			f.compare(number, key, parentKey.String)
		case number != "" && number != "0" && f.isOld(number):
			f.orphans[number] = append(f.orphans[number], key)
			if len(f.orphans) == orphansPerQuery {
				return f.lookElsewhere(ctx)
			}
		}
		return nil
	}); err != nil {
		return err
	}
	return f.lookElsewhere(ctx)
}

func (f *parentCheck) lookElsewhere(ctx context.Context) error {
	defer clear(f.orphans)
	number, key := clause.Column{Name: f.number}, clause.Column{Name: f.parent.Key}
	for _, other := range f.others {
		var parents []struct{ Number, Owner string }
		if err := other.db.WithContext(ctx).Raw("SELECT ? AS number, ? AS owner FROM ? WHERE ? IS NOT NULL AND ? IN ?",
			number, key, clause.Table{Name: f.parent.Name + other.Suffix}, key, number, slices.Collect(maps.Keys(f.orphans))).Scan(&parents).Error; err != nil {
			return err
		}
		for _, parent := range parents {
			for _, childKey := range f.orphans[parent.Number] {
				f.compare(parent.Number, childKey, parent.Owner)
			}
			delete(f.orphans, parent.Number)
		}
	}
	return nil
}

func (f *parentCheck) compare(number, key, parentKey string) {
	if key == parentKey {
		return
	}
	gene, err := f.layout.StringKeyGene(key)
	parentGene, parentErr := f.layout.StringKeyGene(parentKey)
	if err != nil || parentErr != nil || gene != parentGene {
		f.parted++
	}
	f.disagreeing++
	if f.disagreeing <= examplesShown {
		f.examples = append(f.examples, fmt.Sprintf("(%s=%.40s, %s=%.40s) under %.40s", f.column, number, f.child.Key, key, parentKey))
	}
}

// addKey tells how a table's old rows get their key.
func (c *checker) addKey(ctx context.Context, p *shardState, table config.Table) (remedy string) {
	text := false
	var own []dialect.Column
	for _, t := range c.file.Tables {
		stored, _ := c.dialect.Columns(ctx, p.db.ConnPool, t.Name+p.Suffix) // they only refine the remedy
		if t.Name == table.Name {
			own = stored
		}
		text = text || slices.ContainsFunc(stored, func(c dialect.Column) bool { return c.Name == t.Key && c.Length > 0 })
	}
	return c.lineage().AddKey(namesOf(table), own, c.dialect, text)
}

func namesOf(t config.Table) table.Declared {
	names := table.Declared{Name: t.Name, Key: t.Key, Numbers: t.Numbers, Parents: t.Parents, References: t.References, Formats: map[string]orderno.Format{}}
	for column, format := range t.Formats {
		names.Formats[column] = orderno.Format(format)
	}
	return names
}

func (c *checker) lineage() (all table.Lineage) {
	for _, t := range c.file.Tables {
		all = append(all, namesOf(t))
	}
	return all
}
