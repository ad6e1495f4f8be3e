package models

import (
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/topology"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// Create issues a row's numbers before its INSERT. If an upsert then conflicts with a stored row, those numbers
// are never stored. So the model gets the stored row's numbers, as it would get an auto-increment id. If the
// row was skipped instead of updated, its numbers are reset to zero.

// rowsPerLook is the most rows that one query looks up.
const rowsPerLook = 200

// upsert is a Create that may have conflicted with stored rows.
type upsert struct {
	topology *topology.Topology
	// tx is nil outside a transaction.
	tx    *txn.Tx
	db    *gorm.DB
	table *table.Table
	// conflict is zero for INSERT IGNORE.
	conflict clause.OnConflict
	values   clause.Values
	// keys are the table's unique keys, and rows those that were issued a number.
	keys []dialect.UniqueIndex
	rows []*upserted
	// rounds is true if values are rounded to their column's type for the look-up.
	rounds bool
	// doubts is true if rows that are already settled are looked up again.
	doubts bool
}

// upserted is a row of the upsert that was issued numbers.
type upserted struct {
	numbers []Issued
	// values is its part of the VALUES clause.
	values []any
	// settled is true once the model has its final numbers. lost is true if they were reset to zero.
	settled, lost bool
	// found is true if the current pass has found the stored row. number is that row's first number.
	found  bool
	number string
}

// correctNumbers gives the models the numbers that are really stored, after a successful Create. result may be nil.
func correctNumbers(db *gorm.DB, shards *topology.Topology, tx *txn.Tx, t *table.Table, numbers []Issued, result sql.Result) error {
	conflict, isUpsert := db.Statement.Clauses["ON CONFLICT"].Expression.(clause.OnConflict)
	insert, _ := db.Statement.Clauses["INSERT"].Expression.(clause.Insert)
	if !isUpsert && !strings.Contains(strings.ToUpper(insert.Modifier), "IGNORE") {
		return nil
	}
	u := &upsert{topology: shards, tx: tx, db: db, table: t, conflict: conflict, keys: shards.UniqueKeys(t)}
	u.values, _ = db.Statement.Clauses["VALUES"].Expression.(clause.Values)
	u.findRows(numbers)
	if done, err := u.settleByCount(result); done || err != nil {
		return err
	}
	// Two unique keys may conflict with two different rows. SQLite updates the row of the key that the statement
	// names. MySQL does not say which row it updated, so all keys are tried.
	u.doubts = u.topology.Dialect.Networked && !u.skips()
	u.keys = slices.SortedStableFunc(slices.Values(u.keys), func(a, b dialect.UniqueIndex) int { return u.named(b) - u.named(a) })
	for _, key := range u.keys {
		if err := u.settleBy(func(row *upserted) []string { return u.usable(key, row) }); err != nil {
			return err
		}
	}
	u.doubts = false
	// A key on an expression or a generated column cannot be looked up. The issued number still shows whether the
	// row is new.
	if err := u.settleBy(func(row *upserted) []string { return []string{row.numbers[0].column.Name} }); err != nil {
		return err
	}
	// The remaining rows may have conflicted through a value that the server has rounded, such as a time in a DATE
	// column.
	u.rounds = u.topology.Dialect.Networked
	for _, key := range u.keys {
		if slices.ContainsFunc(key.Columns, func(name string) bool { return u.valueFor(name) != "?" }) {
			if err := u.settleBy(func(row *upserted) []string { return u.usable(key, row) }); err != nil {
				return err
			}
		}
	}
	return u.forgetUnsettled()
}

// named returns 1 for the key that the ON CONFLICT clause names, and otherwise 0.
func (u *upsert) named(key dialect.UniqueIndex) int {
	lacks := func(c clause.Column) bool { return !slices.Contains(key.Columns, c.Name) }
	if len(key.Columns) != len(u.conflict.Columns) || slices.ContainsFunc(u.conflict.Columns, lacks) {
		return 0
	}
	return 1
}

var rounding = regexp.MustCompile(`(?i)^(datetime|date|decimal)\b(\([\d, ]+\))?`)

// valueFor returns the placeholder for a column's value.
func (u *upsert) valueFor(column string) string {
	if model := u.db.Statement.Schema; u.rounds && model != nil && model.FieldsByDBName[column] != nil {
		declared := *model.FieldsByDBName[column] // the dialector may change it
		if stored := rounding.FindString(u.db.DataTypeOf(&declared)); stored != "" {
			return "CAST(? AS " + stored + ")"
		}
	}
	return "?"
}

func (u *upsert) columnAt(name string) int {
	return slices.IndexFunc(u.values.Columns, func(c clause.Column) bool { return strings.EqualFold(c.Name, name) })
}

// findRows matches the rows of the VALUES clause to the models. It does so by their numbers, since the
// statement may have only some of the caller's rows.
func (u *upsert) findRows(numbers []Issued) {
	issued := map[string]*upserted{}
	var row *upserted
	for i, b := range numbers {
		if i == 0 || b.nth != numbers[i-1].nth {
			row = &upserted{}
		}
		row.numbers, issued[b.String()] = append(row.numbers, b), row
	}
	for _, values := range u.values.Values {
		for _, column := range u.table.Carriers {
			if at := u.columnAt(column.Name); at >= 0 && column.Role == table.Number {
				if row := issued[placement.ScalarOf(values[at]).String()]; row != nil && row.values == nil {
					row.values, u.rows = values, append(u.rows, row)
				}
			}
		}
	}
}

// mayMeet reports whether the row can conflict on the key. It cannot if the key has a newly issued number or a NULL.
func (u *upsert) mayMeet(key dialect.UniqueIndex, row *upserted) bool {
	return !slices.ContainsFunc(key.Columns, func(name string) bool {
		at := u.columnAt(name)
		return row.wasIssued(name) || (at >= 0 && placement.ScalarOf(row.values[at]).Kind == sqlplan.Null)
	})
}

// usable returns the columns by which to look up the row that conflicts on the key, or nil if the statement
// does not give their values.
func (u *upsert) usable(key dialect.UniqueIndex, row *upserted) []string {
	columns := key.Columns
	// A gene column keeps the query on the row's shard. But by a look-up column, another owner's row may have been updated.
	anyOwner := len(columns) == 1 && u.table.Lookup(columns[0]) != nil && !u.skips()
	if !slices.ContainsFunc(columns, u.table.Carries) && !anyOwner {
		columns = append(slices.Clip(columns), u.table.Carriers[0].Name)
	}
	for _, name := range columns {
		at := u.columnAt(name)
		if at < 0 || len(key.Columns) < key.Parts || !u.mayMeet(key, row) {
			return nil
		}
		if _, computed := row.values[at].(clause.Expr); computed {
			return nil
		}
	}
	return columns
}

// skips reports whether a stored row is left as it is. MySQL's dialector writes DoNothing as id = id.
func (u *upsert) skips() bool {
	return u.conflict.DoNothing || !slices.ContainsFunc(u.conflict.DoUpdates, func(a clause.Assignment) bool { return a.Value != a.Column })
}

// mayChange reports whether a conflict on the key can change the stored row.
func (u *upsert) mayChange(key dialect.UniqueIndex) bool {
	return !u.skips() && slices.ContainsFunc(u.conflict.DoUpdates, func(a clause.Assignment) bool {
		// Only a gene column is compared exactly. Other text may match in another case, and the update then changes it.
		exact := slices.ContainsFunc(u.table.Carriers, func(c *table.Column) bool { return c.Name == a.Column.Name })
		return a.Value != clause.Column{Table: "excluded", Name: a.Column.Name} || !slices.Contains(key.Columns, a.Column.Name) || !exact
	})
}

// settleByCount settles the usual cases from the affected-rows count, without a query. MySQL counts 1 for an
// inserted row, 2 for an updated one, and 0 for an unchanged one.
func (u *upsert) settleByCount(result sql.Result) (done bool, _ error) {
	met := slices.DeleteFunc(slices.Clone(u.keys), func(key dialect.UniqueIndex) bool {
		return !slices.ContainsFunc(u.rows, func(row *upserted) bool { return u.mayMeet(key, row) })
	})
	count, rows, telling := u.db.RowsAffected, int64(len(u.values.Values)), u.topology.CountsOnlyChanges()
	switch {
	case len(met) == 0 && (count == rows || int64(len(u.rows)) < rows):
		return true, nil
	case telling && count == rows && (rows == 1 || !slices.ContainsFunc(met, u.mayChange)):
		return true, nil
	case count == 0 && u.skips():
		return true, u.forgetUnsettled()
	case count == 2 && rows == 1 && result != nil && len(u.rows[0].numbers) == 1 && u.rows[0].numbers[0].column == u.table.AutoID:
		if id, _ := result.LastInsertId(); id > 0 {
			return true, u.rows[0].numbers[0].row.set(u.table.AutoID, orderno.ID(id), "")
		}
	}
	return false, nil
}

// settleBy looks up the stored row for each unsettled row, by the columns that by returns for it.
func (u *upsert) settleBy(by func(*upserted) []string) error {
	left := slices.DeleteFunc(slices.Clone(u.rows), func(row *upserted) bool {
		row.found = false
		return row.lost || (row.settled && !u.doubts) || by(row) == nil
	})
	for batch := range slices.Chunk(left, rowsPerLook) {
		// If several rows match one stored row, the query reports only the first. So repeat it for the others.
		for before := 0; len(batch) > 0 && len(batch) != before; {
			before = len(batch)
			if err := u.look(batch, by); err != nil {
				return err
			}
			batch = slices.DeleteFunc(batch, func(row *upserted) bool { return row.found })
		}
	}
	return nil
}

// look sends one look-up query. In a transaction it is a locking read, since the conflicting row may have been
// committed after the snapshot.
func (u *upsert) look(rows []*upserted, by func(*upserted) []string) error {
	var conditions, cases []string
	var args []any
	for i, row := range rows {
		var terms []string
		for _, name := range by(row) {
			terms, args = append(terms, dialect.Quote(name)+" = "+u.valueFor(name)), append(args, row.values[u.columnAt(name)])
		}
		conditions = append(conditions, "("+strings.Join(terms, " AND ")+")")
		cases = append(cases, fmt.Sprintf("WHEN %s THEN %d", conditions[i], i))
	}
	var index int
	stored, dest, items := make([]sql.NullString, len(u.table.Carriers)), []any{&index}, "CASE "+strings.Join(cases, " ")+" END AS nth"
	for i, column := range u.table.Carriers {
		dest, items = append(dest, &stored[i]), items+", "+dialect.Quote(column.Name)
	}
	query := "SELECT " + items + " FROM " + dialect.Quote(u.table.Name) + " WHERE " + strings.Join(conditions, " OR ")
	if u.tx != nil && u.topology.Dialect.RowLocks {
		query += " LOCK IN SHARE MODE"
	}
	defer u.tx.ForgetLastStatement()
	found, err := u.db.Session(&gorm.Session{NewDB: true, Context: route.Primary(u.db.Statement.Context)}).
		Raw(query, slices.Concat(args, args)...).Rows()
	if err != nil {
		return err
	}
	defer found.Close()
	for found.Next() {
		if err := found.Scan(dest...); err != nil {
			return err
		}
		if err := u.settle(rows[index], stored); err != nil {
			return err
		}
	}
	return found.Err()
}

// settle copies the stored row's numbers into the model. stored holds that row's gene columns. The numbers are
// reset instead if the row was skipped, or matches two different stored rows.
func (u *upsert) settle(row *upserted, stored []sql.NullString) error {
	of := func(b Issued) string { return stored[slices.Index(u.table.Carriers, b.column)].String }
	row.found = true
	if (u.skips() && of(row.numbers[0]) != row.numbers[0].String()) || (row.settled && of(row.numbers[0]) != row.number) {
		row.forget()
		return nil
	}
	row.settled, row.number = true, of(row.numbers[0])
	for _, b := range row.numbers {
		number := placement.Scalar{Kind: sqlplan.String, Text: of(b)}.TypedFor(b.column)
		if err := b.row.set(b.column, orderno.ID(number.N), of(b)); err != nil {
			return err
		}
	}
	return nil
}

// wasIssued reports whether the row's number in the column is a new one.
func (row *upserted) wasIssued(column string) bool {
	return slices.ContainsFunc(row.numbers, func(b Issued) bool { return strings.EqualFold(b.column.Name, column) })
}

func (row *upserted) forget() {
	row.settled, row.lost = true, true
	UnsetNumbers(row.numbers)
}

// forgetUnsettled resets the numbers of the rows that were not found. It returns a refusal if a row without
// numbers has children to save, since those would have no parent.
func (u *upsert) forgetUnsettled() (err error) {
	allCounted := u.db.RowsAffected == int64(len(u.values.Values))
	for _, row := range u.rows {
		if !row.settled {
			row.forget()
		}
		if !row.lost {
			continue
		}
		if allCounted && u.topology.Dialect.Returning {
			u.db.RowsAffected-- // GORM counts each model that has its id, whether or not RETURNING had its row
		}
		if relation := row.loadedChildren(); relation != "" {
			err = fault.Refuse(fault.ErrKeyChange, u.table.Name,
				"the upsert has left a row out, or met two, so its new "+relation+" would have no parent",
				"load the existing row first, as FirstOrCreate does, and add the children to that")
		}
	}
	return err
}

// loadedChildren names an association that GORM would go on to save with one of the row's issued numbers.
func (row *upserted) loadedChildren() string {
	r := row.numbers[0].row
	if r.values != nil {
		return ""
	}
	relations := &r.stmt.Schema.Relationships
	for _, relation := range slices.Concat(relations.HasOne, relations.HasMany, relations.Many2Many) {
		for _, ref := range relation.References {
			issued := ref.OwnPrimaryKey && row.wasIssued(ref.PrimaryKey.DBName)
			if issued && !relation.Field.ReflectValueOf(r.stmt.Context, r.value).IsZero() {
				return relation.Name
			}
		}
	}
	return ""
}
