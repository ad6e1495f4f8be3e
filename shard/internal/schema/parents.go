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

// association is a column of a sharded table that refers to one of another, as a model declares it.
type association struct {
	child, parent *Table
	from, to      *sqlplan.Column
	polymorphic   bool
}

func (s *Schema) associations(models []*gormschema.Schema) (all []association) {
	for _, model := range slices.DeleteFunc(slices.Clone(models), func(model *gormschema.Schema) bool { return model == nil }) {
		for _, name := range slices.Sorted(maps.Keys(model.Relationships.Relations)) {
			relation := model.Relationships.Relations[name]
			for _, ref := range relation.References {
				if ref.PrimaryKey == nil {
					continue
				}
				child, parent := s.Named(ref.ForeignKey.Schema.Table), s.Named(ref.PrimaryKey.Schema.Table)
				if child == nil || parent == nil {
					continue
				}
				if from, to := child.Column(ref.ForeignKey), parent.Column(ref.PrimaryKey); from != nil && to != nil {
					all = append(all, association{child, parent, from, to, relation.Polymorphic != nil})
				}
			}
		}
	}
	return all
}

// referByAssociations takes the references that are not declared from the models.
func referByAssociations(all []association) {
	for _, a := range all {
		if !a.polymorphic && a.from.Role == sqlplan.Parent && a.to.Role == sqlplan.Number && a.child.Names.References[a.from.Name] == "" {
			a.child.Names.References[a.from.Name] = a.parent.Name + "." + a.to.Name
		}
	}
}

// markCopiesOfShardIDs finds the columns that hold a PerShard id, by an association or by a name such as order_id.
func (s *Schema) markCopiesOfShardIDs(all []association) {
	for _, a := range all {
		a.from.PerShardID = a.from.PerShardID || (a.to.PerShardID && a.from.Role == sqlplan.Plain)
	}
	for _, parent := range s.Tables {
		for _, id := range parent.InOrder {
			for i := 0; id.PerShardID && i < len(s.Tables); i++ {
				if column := s.Tables[i].Columns[sqlplan.Fold(lineage.NameFor(parent.Name, id.Name))]; column != nil && column.Role == sqlplan.Plain {
					column.PerShardID = true
				}
			}
		}
	}
}

// linkParents notes whose number each parent holds. An old number needs that, since it is unique only within its own table.
func (s *Schema) linkParents(models []*gormschema.Schema) error {
	associations := s.associations(models)
	referByAssociations(associations)
	s.markCopiesOfShardIDs(associations)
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
