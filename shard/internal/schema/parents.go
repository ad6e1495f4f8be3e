package schema

import (
	"maps"
	"slices"

	gormschema "gorm.io/gorm/schema"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/lineage"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// namesOf names a table's gene columns as the database does.
func namesOf(t *Table, declared Declared, model *gormschema.Schema) lineage.Table {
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

// Lineage returns all tables' Names.
func (s *Schema) Lineage() (all lineage.Tables) {
	for _, t := range s.Tables {
		all = append(all, t.Names)
	}
	return all
}

// referByRelations takes the references that are not declared from the models' associations.
func (s *Schema) referByRelations(models []*gormschema.Schema) {
	for _, model := range slices.DeleteFunc(slices.Clone(models), func(model *gormschema.Schema) bool { return model == nil }) {
		for _, name := range slices.Sorted(maps.Keys(model.Relationships.Relations)) {
			relation := model.Relationships.Relations[name]
			for _, ref := range relation.References {
				if ref.PrimaryKey == nil || relation.Polymorphic != nil {
					continue
				}
				child, parent := s.Named(ref.ForeignKey.Schema.Table), s.Named(ref.PrimaryKey.Schema.Table)
				if child != nil && parent != nil && !child.Opaque && child.Names.References[ref.ForeignKey.DBName] == "" &&
					slices.Contains(child.Names.Parents, ref.ForeignKey.DBName) && slices.Contains(parent.Names.Numbers, ref.PrimaryKey.DBName) {
					child.Names.References[ref.ForeignKey.DBName] = parent.Name + "." + ref.PrimaryKey.DBName
				}
			}
		}
	}
}

// linkParents notes whose number each parent holds. An old number needs that, since it is unique only within its own table.
func (s *Schema) linkParents(models []*gormschema.Schema) error {
	s.referByRelations(models)
	all := s.Lineage()
	for _, t := range s.Tables {
		if problem, remedy := all.Check(t.Names); problem != "" {
			return t.Invalid(problem, remedy)
		}
		if !s.HasOld() || t.Opaque {
			continue
		}
		for _, column := range t.Carriers {
			column.MayBeOld = column.Role != sqlplan.Key
			if column.Role == sqlplan.Number {
				// Old rows of many genes may have no number yet.
				column.Origin, column.MayBeZero = column, !column.UniqueAlone
			} else if parent, ok := all.Parent(t.Names, column.Name); ok && column.Role == sqlplan.Parent {
				column.Origin = s.Named(parent.Table.Name).Columns[sqlplan.Fold(parent.Column)]
			}
		}
	}
	return nil
}

// AddKey tells how to give a key to the rows of a table that has these columns.
func (s *Schema) AddKey(t *Table, stored []dialect.Column) (remedy string) {
	text := slices.ContainsFunc(s.Tables, func(other *Table) bool { return other.HasKey() && other.Carriers[0].Text })
	return s.Lineage().AddKey(t.Names, stored, s.Dialect, text)
}
