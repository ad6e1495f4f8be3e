// Package libraries runs sqlx, bun, xorm and ent on package shardsql, each beside one plain database. It is a module of its own,
// which keeps them out of the library's requirements.
package libraries

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"entgo.io/ent/dialect"
	entsql "entgo.io/ent/dialect/sql"
	"entgo.io/ent/dialect/sql/sqlgraph"
	"entgo.io/ent/schema/field"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"
	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/mysqldialect"
	"xorm.io/xorm"
	"xorm.io/xorm/core"
	"xorm.io/xorm/schemas"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/internal/testshop"
	"github.com/shardgene/shardgene/shard"
)

var sharedMySQL testserver.SharedMySQL

func TestMain(m *testing.M) {
	code := m.Run()
	sharedMySQL.Stop()
	os.Exit(code)
}

// use is what a program does with a library. It checks the ids that it gets, and returns what it has read.
type use func(t *testing.T, db *sql.DB, dsn string) []any

// compare runs it on both, and compares the stored rows too. batch inserts several rows without ids.
func compare(t *testing.T, program use, batch func(*sql.DB, string) error) {
	t.Parallel()
	s := testshop.Open(t, sharedMySQL.Get(t), "auto_scatter: true").Stock(t)
	require.Equal(t, program(t, s.Plain, s.PlainDSN), program(t, s.SQL, s.HomeDSN))
	require.ErrorIs(t, batch(s.SQL, s.HomeDSN), shard.ErrUnsupported)
	s.RequireSame(t, s.Plain, s.SQL, "SELECT user_id, ref, status, cents, sku FROM orders LEFT JOIN items USING (order_no) ORDER BY ref, sku")
}

func requireID(t *testing.T, db *sql.DB, id int64, ref string) {
	t.Helper()
	require.Equal(t, []string{ref}, testshop.Rows(t, db, "SELECT ref FROM orders WHERE order_no = ?", id))
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestSqlx(t *testing.T) {
	type order struct {
		UserID    int64 `db:"user_id"`
		Ref       string
		Paid      bool
		CreatedAt time.Time `db:"created_at"`
	}
	const insert = "INSERT INTO orders (user_id, ref) VALUES (:user_id, :ref)"
	compare(t, func(t *testing.T, pool *sql.DB, _ string) []any {
		db := sqlx.NewDb(pool, "mysql")
		tx := db.MustBegin()
		id := must(must(tx.NamedExec(insert, order{UserID: 37, Ref: "new"})).LastInsertId())
		tx.MustExec("INSERT INTO items (order_no, sku) VALUES (?, 'tea')", id)
		tx.MustExec("UPDATE users SET name = 'b' WHERE id = 1")
		require.NoError(t, tx.Commit())
		requireID(t, pool, id, "new")

		var page []order
		query, args, err := sqlx.In("SELECT user_id, ref, paid, created_at FROM orders WHERE user_id IN (?) ORDER BY created_at LIMIT ?",
			[]int{1, 2}, 4)
		require.NoError(t, errors.Join(err, db.Select(&page, query, args...)))
		var average float64
		prepared := must(db.Preparex("SELECT AVG(cents) FROM orders WHERE status = ?"))
		defer prepared.Close()
		require.NoError(t, prepared.Get(&average, "paid"))
		return []any{page, average, db.Get(&average, "SELECT cents FROM orders WHERE ref = 'none'")}
	}, func(pool *sql.DB, _ string) error {
		_, err := sqlx.NewDb(pool, "mysql").NamedExec(insert, []order{{UserID: 1, Ref: "a"}, {UserID: 1, Ref: "b"}})
		return err
	})
}

type User struct {
	ID   int64 `bun:",pk"`
	Name string
}

type Item struct {
	ID      int64 `bun:",pk,autoincrement"`
	OrderNo int64
	Sku     string
}

type Order struct {
	OrderNo int64 `bun:",pk,autoincrement"`
	UserID  int64
	Ref     string
	Cents   int64
	User    *User   `bun:"rel:belongs-to,join:user_id=id"`
	Items   []*Item `bun:"rel:has-many,join:order_no=order_no"`
}

func TestBun(t *testing.T) {
	compare(t, func(t *testing.T, pool *sql.DB, _ string) []any {
		db, ctx, o := bun.NewDB(pool, mysqldialect.New()), t.Context(), &Order{UserID: 2, Ref: `it's \ new`}
		require.NoError(t, db.RunInTx(ctx, nil, func(ctx context.Context, tx bun.Tx) error {
			must(tx.NewInsert().Model(o).Exec(ctx))
			_, err := tx.NewInsert().Model(&Item{OrderNo: o.OrderNo, Sku: "tea"}).Exec(ctx)
			return err
		}))
		requireID(t, pool, o.OrderNo, o.Ref)
		again := &Order{UserID: 2, Ref: o.Ref, Cents: 5}
		must(db.NewInsert().Model(again).On("DUPLICATE KEY UPDATE").Set("cents = VALUES(cents)").Exec(ctx))
		require.Equal(t, o.OrderNo, again.OrderNo)
		again.Cents++
		must(db.NewUpdate().Model(again).WherePK().Exec(ctx))
		must(db.NewDelete().Model((*Order)(nil)).Where("cents > ?", 2000).Exec(ctx))

		var page []Order
		total := must(db.NewSelect().Model(&page).Relation("User").Relation("Items").Order("cents").Limit(3).ScanAndCount(ctx))
		read := []any{total}
		for _, o := range page {
			read = append(read, o.Ref, o.User.Name, len(o.Items))
		}
		return read
	}, func(pool *sql.DB, _ string) error {
		_, err := bun.NewDB(pool, mysqldialect.New()).NewInsert().Model(&[]Order{{UserID: 1, Ref: "a"}, {UserID: 1, Ref: "b"}}).Exec(t.Context())
		return err
	})
}

// Orders is named as xorm names its table.
type Orders struct {
	OrderNo int64 `xorm:"pk autoincr"`
	UserID  int64 `xorm:"'user_id'"`
	Ref     string
	Cents   int64
}

func TestXorm(t *testing.T) {
	open := func(pool *sql.DB, dsn string) *xorm.Engine {
		return must(xorm.NewEngineWithDB("mysql", dsn, core.FromDB(pool)))
	}
	compare(t, func(t *testing.T, pool *sql.DB, dsn string) []any {
		db, o := open(pool, dsn), &Orders{UserID: 37, Ref: "new"}
		must(db.Transaction(func(tx *xorm.Session) (any, error) { return tx.Insert(o) }))
		requireID(t, pool, o.OrderNo, "new")
		changed := must(db.ID(o.OrderNo).Incr("cents", 7).Update(&Orders{}))
		var page []Orders
		total := must(db.Omit("order_no").Where("cents > ?", 500).Desc("cents").Limit(3, 2).FindAndCount(&page))
		read := []any{changed, total, page, must(db.IsTableExist("orders")), must(db.SumInt(&Orders{}, "cents"))}
		tables := must(db.DBMetas()) // xorm asks for them in no order
		slices.SortFunc(tables, func(a, b *schemas.Table) int { return strings.Compare(a.Name, b.Name) })
		for _, table := range tables {
			read = append(read, table.Name, table.ColumnsSeq(), table.PrimaryKeys, len(table.Indexes))
		}
		return read
	}, func(pool *sql.DB, dsn string) error {
		_, err := open(pool, dsn).Insert(&[]Orders{{UserID: 1, Ref: "a"}, {UserID: 1, Ref: "b"}})
		return err
	})
}

// The code that ent generates makes these calls of sqlgraph.
func TestEnt(t *testing.T) {
	key := func() *sqlgraph.FieldSpec { return sqlgraph.NewFieldSpec("order_no", field.TypeInt64) }
	create := func(user int, ref string) *sqlgraph.CreateSpec {
		spec := sqlgraph.NewCreateSpec("orders", key())
		spec.SetField("user_id", field.TypeInt, user)
		spec.SetField("ref", field.TypeString, ref)
		return spec
	}
	compare(t, func(t *testing.T, pool *sql.DB, _ string) []any {
		db, ctx, first, again := entsql.OpenDB(dialect.MySQL, pool), t.Context(), create(37, "new"), create(37, "new")
		again.OnConflict = []entsql.ConflictOption{entsql.ResolveWith(func(u *entsql.UpdateSet) { u.Add("cents", 1) })}
		require.NoError(t, errors.Join(sqlgraph.CreateNode(ctx, db, first), sqlgraph.CreateNode(ctx, db, again)))
		id, _ := first.ID.Value.(int64)
		requireID(t, pool, id, "new")
		require.Equal(t, id, again.ID.Value)

		update := sqlgraph.NewUpdateSpec("orders", []string{"ref"}, key())
		update.Node.ID.Value = id
		update.AddField("cents", field.TypeInt, 7)
		var read []any
		scan := func([]string) ([]any, error) { return []any{new(sql.NullString)}, nil }
		assign := func(_ []string, values []any) error { read = append(read, fmt.Sprint(values[0])); return nil }
		update.ScanValues, update.Assign = scan, assign
		require.NoError(t, sqlgraph.UpdateNode(ctx, db, update))

		query := sqlgraph.NewQuerySpec("orders", []string{"ref"}, key())
		query.Predicate, query.Order = entsql.FieldGT("cents", 500), entsql.OrderByField("cents", entsql.OrderDesc()).ToFunc()
		query.ScanValues, query.Assign, query.Limit = scan, assign, 3
		require.NoError(t, sqlgraph.QueryNodes(ctx, db, query))
		query.Node.Columns, query.Limit = nil, 0
		remove := sqlgraph.NewDeleteSpec("orders", key())
		remove.Predicate = entsql.FieldEQ("status", "sent")
		count, removed := must(sqlgraph.CountNodes(ctx, db, query)), must(sqlgraph.DeleteNodes(ctx, db, remove))
		return append(read, count, removed, sqlgraph.IsUniqueConstraintError(sqlgraph.CreateNode(ctx, db, create(38, "new"))))
	}, func(pool *sql.DB, _ string) error {
		batch := &sqlgraph.BatchCreateSpec{Nodes: []*sqlgraph.CreateSpec{create(1, "a"), create(1, "b")}}
		return sqlgraph.BatchCreate(t.Context(), entsql.OpenDB(dialect.MySQL, pool), batch)
	})
}
