package shard

import (
	"context"
	"maps"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/lineage"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// lineageOf names a table's gene columns as the database does.
func lineageOf(t *table, declared Table, model *schema.Schema) lineage.Table {
	if t.Opaque {
		return lineage.Table{Name: t.Name, Key: declared.Key, Numbers: declared.Numbers, Parents: declared.Parents}
	}
	named := lineage.Table{Name: t.Name, Key: declared.Key, References: map[string]string{}}
	for _, column := range t.Carriers {
		switch column.Role {
		case sqlplan.Key:
			named.Key = column.Name
		case sqlplan.Number:
			named.Numbers = append(named.Numbers, column.Name)
		default:
			named.Parents = append(named.Parents, column.Name)
		}
	}
	for name, number := range declared.References {
		if field := model.LookUpField(name); field != nil {
			name = field.DBName
		}
		named.References[name] = number
	}
	return named
}

func (c *Cluster) lineage() (all lineage.Tables) {
	for _, t := range c.inOrder {
		all = append(all, t.names)
	}
	return all
}

// referByRelations takes the references that are not declared from the models' associations.
func (c *Cluster) referByRelations(models []*schema.Schema) {
	for _, model := range slices.DeleteFunc(slices.Clone(models), func(model *schema.Schema) bool { return model == nil }) {
		for _, name := range slices.Sorted(maps.Keys(model.Relationships.Relations)) {
			relation := model.Relationships.Relations[name]
			for _, ref := range relation.References {
				if ref.PrimaryKey == nil || relation.Polymorphic != nil {
					continue
				}
				child, parent := c.tableNamed(ref.ForeignKey.Schema.Table), c.tableNamed(ref.PrimaryKey.Schema.Table)
				if child != nil && parent != nil && !child.Opaque && child.names.References[ref.ForeignKey.DBName] == "" &&
					slices.Contains(child.names.Parents, ref.ForeignKey.DBName) && slices.Contains(parent.names.Numbers, ref.PrimaryKey.DBName) {
					child.names.References[ref.ForeignKey.DBName] = parent.Name + "." + ref.PrimaryKey.DBName
				}
			}
		}
	}
}

// linkParents prepares the tables for old numbers.
func (c *Cluster) linkParents(models []*schema.Schema) error {
	c.referByRelations(models)
	all := c.lineage()
	for _, t := range c.inOrder {
		if problem, remedy := all.Check(t.names); problem != "" {
			return t.invalid(problem, remedy)
		}
		if !c.cfg.hasOld() || t.Opaque {
			continue
		}
		for _, column := range t.Carriers {
			column.MayBeOld = column.Role != sqlplan.Key
			if column.Role == sqlplan.Number {
				// Old rows of many genes may have no number yet.
				column.Origin, column.MayBeZero = column, !column.UniqueAlone
			} else if parent, ok := all.Parent(t.names, column.Name); ok && column.Role == sqlplan.Parent {
				column.Origin = c.tableNamed(parent.Table.Name).Columns[sqlplan.Fold(parent.Column)]
			}
		}
	}
	return nil
}

// objections returns those to all tables, so that they can be met in one go.
func (c *Cluster) objections(home *gorm.DB) (all []error) {
	for _, t := range c.inOrder {
		if all = append(all, t.objections...); c.cfg.hasOld() && !t.Opaque && !t.hasKey() {
			ctx, cancel := context.WithTimeout(context.Background(), c.cfg.ConnectTimeout)
			stored, _ := c.dialect.Columns(ctx, unprepared(home.ConnPool), t.Name) // they only refine the remedy
			cancel()
			all = append(all, t.invalid("its model has no Key, and rows with old numbers are placed by their key", c.addKey(t, stored)+"; and declare it as the Key"))
		}
	}
	return all
}

func (c *Cluster) addKey(t *table, stored []dialect.Column) (remedy string) {
	text := slices.ContainsFunc(c.inOrder, func(other *table) bool { return other.hasKey() && other.Carriers[0].Text })
	return c.lineage().AddKey(t.names, stored, c.dialect, text)
}
