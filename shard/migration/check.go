package migration

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// check finds the statement's table. It refuses a statement that would act differently on shards than on one
// database.
func (r *run) check(s *statement) error {
	r.completeDropIndex(s)
	if s.tableAt = s.findTable(); s.tableAt < 0 {
		return r.checkOther(s)
	}
	s.table = r.sharded(s.tableName())
	copies := slices.ContainsFunc(s.words[s.tableAt+1:], keyword("SELECT", "TABLE"))
	if copies && s.table == nil {
		s.tableAt = -1
		return r.checkOther(s)
	}
	for i, word := range s.words {
		s.traceless = s.traceless || s.is(i, "TRUNCATE", "PARTITION")
		switch {
		case copies:
			return s.refuse("it copies rows", "do that through the application")
		case s.table != nil && s.is(i, "RENAME") && !s.isAny(i+1, "COLUMN", "INDEX", "KEY"):
			return s.refuse("it renames a sharded table, which the catalog knows by its name", "keep the name")
		case s.table != nil && s.losesGeneColumn(i):
			return s.refuse(fmt.Sprintf("it renames or drops %s, by which rows are routed", word.Name), "keep that column")
		case s.table == nil && r.sharded(word.Name) != nil && (s.is(i-1, "RENAME") || s.is(i-2, "RENAME", "TO") || s.is(i-2, "RENAME", "AS")):
			return s.refuse("it gives a table at home the name of a sharded one", "see docs/operate/schema.md on sharding a table that has rows")
		case !s.namesTable(i):
		case s.is(i+1, "."):
			return s.refuse("it names a database", "leave that to the DSNs")
		case r.isSuffixed(word.Name):
			return s.refuse(fmt.Sprintf("it names %s with a shard's suffix", word.Name), "leave the suffix out")
		case (r.sharded(word.Name) == nil) != (s.table == nil):
			return s.refuse(fmt.Sprintf("it ties %s to %s, and only one of them is sharded", s.words[s.tableAt].Name, word.Name),
				"leave that foreign key out")
		}
	}
	if s.table == nil {
		return nil
	}
	return s.checkUniqueKeys()
}

// completeDropIndex adds the ON that SQLite's DROP INDEX lacks, if an earlier statement has created the index.
func (r *run) completeDropIndex(s *statement) {
	on := s.find("ON")
	last := s.words[len(s.words)-1]
	switch table := r.indexed[dialect.Fold(last.Name)]; {
	case s.is(0, "CREATE") && s.isOnIndex() && on > 0 && on+1 < len(s.words):
		r.indexed[dialect.Fold(s.words[on-1].Name)] = s.words[on+1].Name
	case s.is(0, "DROP", "INDEX") && on < 0 && table != "" && r.dialect.GlobalIndexNames:
		s.words = append(slices.Clip(s.words), sqlplan.Word{Span: last.Span, Sym: "ON"}, sqlplan.Word{Span: last.Span, Name: table})
	}
}

// findTable returns the index of the table's name in a CREATE, ALTER or DROP of one table or index. It returns
// -1 for any other statement.
func (s *statement) findTable() (at int) {
	switch {
	case s.is(0, "CREATE", "TABLE", "IF", "NOT", "EXISTS"):
		at = 5
	case s.is(0, "DROP", "TABLE", "IF", "EXISTS"):
		at = 4
	case s.is(0, "CREATE", "TABLE"), s.is(0, "ALTER", "TABLE"), s.is(0, "DROP", "TABLE"):
		at = 2
	case s.isOnIndex():
		at = s.find("ON") + 1
	}
	if at == 0 || at >= len(s.words) || s.words[at].Name == "" || (s.is(0, "DROP") && s.is(at+1, ",")) {
		return -1
	}
	return at
}

// losesGeneColumn reports whether word i is a gene column that the statement drops or renames.
func (s *statement) losesGeneColumn(i int) bool {
	verb := i - 1
	if s.is(verb, "COLUMN") {
		verb--
	}
	if !s.is(0, "ALTER") || !identifier(s.table.GeneColumns()...)(s.words[i]) {
		return false
	}
	keepsName := i+1 < len(s.words) && strings.EqualFold(s.words[i+1].Name, s.words[i].Name)
	return s.isAny(verb, "DROP", "RENAME") || (s.is(verb, "CHANGE") && !keepsName)
}

// keyColumns returns the columns of a clause's unique key, except those with a prefix length or in an
// expression. If the key is part of a column's definition, it returns the whole clause.
func keyColumns(clause []sqlplan.Word) (columns []sqlplan.Word) {
	at := slices.IndexFunc(clause, keyword("UNIQUE", "PRIMARY"))
	open := at + slices.IndexFunc(clause[at:], keyword("("))
	if open < at || slices.ContainsFunc(clause[at:open], keyword("CHECK", "REFERENCES", "DEFAULT")) {
		return clause
	}
	for i := open + 1; i+1 < len(clause); i++ {
		if clause[i].Depth == clause[open].Depth+1 && slices.Contains([]string{",", ")", "ASC", "DESC"}, clause[i+1].Sym) {
			columns = append(columns, clause[i])
		}
	}
	return columns
}

func (s *statement) isOnIndex() bool {
	return s.is(0, "DROP", "INDEX") || (s.is(0, "CREATE") && (s.is(1, "INDEX") || s.is(2, "INDEX")))
}

// namesTable reports whether word i is a table's name.
func (s *statement) namesTable(i int) bool {
	like := s.is(0, "CREATE", "TABLE") && s.is(i-1, "LIKE") && i <= s.tableAt+3
	qualifies := s.traceless && s.is(i+1, ".") && strings.EqualFold(s.words[i].Name, s.tableName())
	return s.words[i].Name != "" && (i == s.tableAt || qualifies || like || s.is(i-1, "REFERENCES"))
}

// sharded returns the sharded table of that name, or nil for a table at home.
func (r *run) sharded(name string) *table.Declared {
	if i := slices.IndexFunc(r.cluster.Schema.Lineage, func(t table.Declared) bool { return strings.EqualFold(t.Name, name) }); i >= 0 {
		return &r.cluster.Schema.Lineage[i]
	}
	return nil
}

func (r *run) isSuffixed(name string) bool {
	return r.sharded(name) == nil && r.cluster.Schema.Named(name) != nil
}

// checkUniqueKeys refuses a new unique key that each shard would enforce only among its own rows.
func (s *statement) checkUniqueKeys() error {
	for _, clause := range s.clauses() {
		if !slices.ContainsFunc(clause, keyword("UNIQUE", "PRIMARY")) || clause[0].Sym == "DROP" {
			continue
		}
		columns := keyColumns(clause)
		hasGene := slices.ContainsFunc(columns, identifier(s.table.GeneColumns()...))
		perShard := slices.ContainsFunc(clause, identifier(s.table.PerShard...))
		isLookup := !slices.ContainsFunc(clause, keyword(",")) && slices.ContainsFunc(columns, identifier(s.table.Lookups...))
		if !hasGene && !perShard && !isLookup {
			return s.refuse(fmt.Sprintf("%.60q has no gene column, so other shards could repeat its values",
				s.text[clause[0].Start:clause[len(clause)-1].End]),
				"add the key to it, list its only column in the table's lookups, or list it in per_shard")
		}
	}
	return nil
}

// clauses divides the statement into its columns, keys and changes.
func (s *statement) clauses() [][]sqlplan.Word {
	if s.isOnIndex() {
		return [][]sqlplan.Word{s.words}
	}
	// Those of a CREATE TABLE, and of ADD (a INT, b INT), are in parentheses.
	clauses, depth := [][]sqlplan.Word{nil}, 0
	for i := s.tableAt + 1; i < len(s.words); i++ {
		word, last := s.words[i], &clauses[len(clauses)-1]
		switch {
		case word.Sym == "(" && word.Depth == 0 && (i == s.tableAt+1 || s.is(i-1, "ADD") || s.is(i-2, "ADD", "COLUMN")):
			depth = 1
		case word.Sym == ")" && word.Depth < depth:
			depth = 0
		case word.Sym == "," && word.Depth == depth:
			clauses = append(clauses, nil)
		case !s.is(i-1, "AFTER"):
			*last = append(*last, word)
		}
	}
	return clauses
}
