package reports_test

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/glebarez/sqlite"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
)

var (
	statements = flag.Int("statements", 500, "the number of random statements per engine")
	firstSeed  = flag.Uint64("seed", 1, "the seed of the first of them")
)

// answer is a result as text: each column's name and types, and each value with its Go type.
type answer struct {
	columns, rows []string
}

// respell maps the spellings that some collation of the shop takes for equal to one.
var respell = strings.NewReplacer("é", "e", "ö", "o")

// family leaves out a type's width, which on one MySQL already depends on the plan and the protocol.
func family(name string) string {
	for same, names := range map[string][]string{
		"integer": {"INT", "int64"}, "float": {"FLOAT", "DOUBLE", "float"}, "text": {"CHAR", "TEXT", "ENUM"}, "bytes": {"BLOB", "BINARY"},
	} {
		if slices.ContainsFunc(names, func(part string) bool { return strings.Contains(name, part) }) {
			return same
		}
	}
	return name
}

var extremeProduct = regexp.MustCompile(`(MIN|MAX)\([\w.]+ \* `)

// settle gives one form to the two kinds of value whose form one database leaves to its plan.
func (s statement) settle(engine string, v any) any {
	// On SQLite, 0 and 0.0 tie for MAX.
	if f, ok := v.(float64); ok && engine == "sqlite" && f == math.Trunc(f) && extremeProduct.MatchString(s.sql) {
		return int64(f)
	}
	// On MySQL, ELSE 0 gets the decimals of the other branch only if it passes through a temporary table.
	if raw, ok := v.([]byte); ok && engine == "mysql" && string(raw) == "0.00" && strings.Contains(s.sql, " ELSE 0 END") {
		return []byte("0")
	}
	return v
}

func read(db *gorm.DB, s statement) (a answer, err error) {
	rows, err := db.Raw(s.sql, s.args...).Rows()
	if err != nil {
		return a, err
	}
	defer rows.Close()
	columns, err := rows.ColumnTypes()
	if err != nil {
		return a, err
	}
	values, targets := make([]any, len(columns)), make([]any, len(columns))
	for i, column := range columns {
		described := strings.TrimSuffix(column.Name(), ":1") // SQLite numbers a name that joins in parentheses have twice
		// SQLite's types are those of each value, or else of whichever row comes first.
		if db.Name() == "mysql" {
			described += " " + family(column.DatabaseTypeName())
		}
		a.columns, targets[i] = append(a.columns, described), &values[i]
	}
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return a, err
		}
		var row strings.Builder
		for _, v := range values {
			v = s.settle(db.Name(), v)
			text := fmt.Sprint(v)
			if raw, ok := v.([]byte); ok {
				text = string(raw)
			}
			if !s.spelled {
				text = respell.Replace(strings.ToLower(strings.TrimRight(text, " ")))
			}
			fmt.Fprintf(&row, "%s %q | ", family(fmt.Sprintf("%T", v)), text)
		}
		a.rows = append(a.rows, row.String())
	}
	if !s.ordered {
		slices.Sort(a.rows)
	}
	return a, rows.Err()
}

var errUndo = errors.New("undo")

// ask runs a statement. The answer of a write, which is undone, is its count and all rows after it.
func (s *shop) ask(ctx context.Context, db *gorm.DB, stmt statement) (a answer, err error) {
	ctx = shard.NonAtomicWrites(shard.Scatter(ctx))
	if s.streams {
		ctx = shard.Stream(ctx)
	}
	if db = db.WithContext(ctx); !stmt.writes && !s.inTransaction {
		return read(db, stmt)
	}
	_ = db.Transaction(func(tx *gorm.DB) error {
		if !stmt.writes {
			a, err = read(tx, stmt)
			return errUndo
		}
		result := tx.Exec(stmt.sql, stmt.args...)
		a.columns, err = []string{fmt.Sprint(result.RowsAffected)}, result.Error
		for _, table := range []string{"orders", "old_orders", "items", "users", "products", "dailies", "home_orders"} {
			if !strings.Contains(stmt.sql, table) {
				continue
			}
			stored, readErr := read(tx, statement{sql: "SELECT * FROM " + table, spelled: true})
			a.rows, err = append(a.rows, stored.rows...), cmp.Or(err, readErr)
		}
		return errUndo
	})
	return a, err
}

// verdict is how the shards' answer compares with one database's.
type verdict int

const (
	same verdict = iota
	// invalid is a statement that both fail.
	invalid
	refused
	// untold is a statement that one database gets wrong too.
	untold
	different
)

// sameColumn allows a "?" in the name of an expression, where the driver has written the value into one database's.
func (s *shop) sameColumn(want, got string) bool {
	if strings.Contains(s.options, "interpolateParams") && strings.Contains(got, "?") {
		want, got = want[strings.LastIndex(want, " "):], got[strings.LastIndex(got, " "):]
	}
	return want == got
}

func (s *shop) compare(ctx context.Context, stmt statement) (verdict, string) {
	// MySQL 9 turns a NULL into 0 where the other side of these cannot have one.
	if s.mysql && testserver.Chosen(testserver.Newest) &&
		(strings.Contains(stmt.sql, " INTERSECT ") || strings.Contains(stmt.sql, " EXCEPT ")) {
		return untold, "the server's own INTERSECT and EXCEPT are wrong"
	}
	want, wantErr := s.ask(ctx, s.one, stmt)
	if stmt.pages > 0 && s.staysOnOneShard(ctx, stmt) {
		stmt.pages = 0 // its pages are then that database's own
	}
	var got answer
	var err error
	if stmt.pages > 0 {
		got, err = s.inPages(ctx, stmt, len(want.rows), stmt.pages)
	} else {
		got, err = s.ask(ctx, s.db, stmt)
	}
	_, isRefusal := errors.AsType[*shard.RefusalError](err)
	isRefusal = isRefusal || (s.front == "gateway" && strings.HasPrefix(fmt.Sprint(err), "Error 1235"))
	switch {
	case wantErr != nil && err != nil:
		return invalid, wantErr.Error()
	case isRefusal:
		return refused, err.Error()
	case wantErr != nil && strings.Contains(wantErr.Error(), "Error 1690"): // a sum of products has more room than each product
		return untold, wantErr.Error()
	case wantErr != nil || err != nil:
		return different, fmt.Sprintf("one database: %v\nshards: %v", wantErr, err)
	case !slices.EqualFunc(want.columns, got.columns, s.sameColumn):
		return different, fmt.Sprintf("one database: %q\nshards: %q", want.columns, got.columns)
	}
	for i := range max(len(want.rows), len(got.rows)) {
		a, b := want.rows[min(i, len(want.rows)):min(i+1, len(want.rows))], got.rows[min(i, len(got.rows)):min(i+1, len(got.rows))]
		if !slices.Equal(a, b) {
			return different, fmt.Sprintf("row %d\none database: %s of %d\nshards: %s of %d", i, a, len(want.rows), b, len(got.rows))
		}
	}
	return same, ""
}

func (s *shop) staysOnOneShard(ctx context.Context, stmt statement) bool {
	route, err := s.cluster.Explain(shard.Scatter(ctx), func(tx *gorm.DB) *gorm.DB { return tx.Raw(stmt.sql, stmt.args...).Find(&[]int{}) })
	return err == nil && len(route.Shards) == 1 && route.Steps == nil
}

func randomStatement(seed uint64, mysql bool) statement {
	return (&generator{Rand: rand.New(rand.NewPCG(seed, 0)), mysql: mysql}).statement()
}

// drawSettings returns further options for a DSN. Any four seeds in a row have each setting both on and off.
func drawSettings(options string, seed uint64) (more string) {
	for i, setting := range []string{oldTimestamps, laxMode, inNewYork} {
		name, _, _ := strings.Cut(setting, "=")
		if bits.OnesCount64(seed&uint64(i+1))%2 == 1 && !strings.Contains(options, name) {
			more += setting
		}
	}
	return more
}

func TestRandomStatementsAreAnsweredAsByOneDatabase(t *testing.T) {
	t.Parallel()
	const newYork = "&time_zone=%27America%2FNew_York%27&loc=America%2FNew_York&interpolateParams=true"
	for engine, setups := range map[string][]setup{
		"sqlite": {
			{name: "plain"},
			{name: "suffixes, prepared, in a transaction", suffixes: true, prepared: true, inTransaction: true},
			{name: "streamed, old numbers, one connection", streams: true, oldNumbers: true, pool: 1},
			{name: "crowded", suffixes: true, crowded: true},
			{name: "by the driver", front: "driver", suffixes: true},
		},
		"mysql": {
			{name: "few privileges", mysql: true, restricted: true},
			{name: "suffixes, prepared, in a transaction, one connection", mysql: true,
				suffixes: true, prepared: true, inTransaction: true, pool: 1},
			{name: "streamed, old numbers, New York", mysql: true, streams: true, oldNumbers: true, options: newYork},
			{name: "genes moving", mysql: true, moving: true},
			{name: "crowded, genes moving", mysql: true, suffixes: true, crowded: true, moving: true},
			{name: "crowded, old numbers, New York", mysql: true, suffixes: true, crowded: true, oldNumbers: true, options: newYork},
			{name: "by the driver, genes moving", front: "driver", mysql: true, suffixes: true, moving: true},
			{name: "by the gateway", front: "gateway", mysql: true, suffixes: true},
		},
	} {
		t.Run(engine, func(t *testing.T) {
			var counts [different + 1]int
			for i, how := range setups {
				t.Run(how.name, func(t *testing.T) {
					if how.mysql {
						how.options += drawSettings(how.options, *firstSeed+uint64(i))
					}
					s := newShop(t, how)
					for n := i; n < *statements; n += len(setups) {
						seed := *firstSeed + uint64(n)
						stmt := randomStatement(seed, how.mysql)
						if stmt.writes && how.front == "gateway" {
							continue
						}
						outcome, detail := s.compare(t.Context(), stmt)
						counts[outcome]++
						if outcome == different {
							t.Errorf("seed %d: %s %v\n%s", seed, stmt.sql, stmt.args, detail)
						} else if outcome != same {
							t.Logf("seed %d is not answered: %s", seed, detail)
						}
					}
				})
			}
			t.Logf("%d the same, %d invalid on one database too, %d refused, %d left out, %d different",
				counts[same], counts[invalid], counts[refused], counts[untold], counts[different])
			require.GreaterOrEqual(t, counts[same]*100, 95*(counts[same]+counts[invalid]+counts[refused]+counts[different]))
		})
	}
}

// miswired is a database whose SQL is changed on the way.
type miswired struct {
	inner  driver.Driver
	dsn    string
	change *strings.Replacer
}

func (m miswired) Driver() driver.Driver { return m.inner }

func (m miswired) Connect(context.Context) (driver.Conn, error) {
	conn, err := m.inner.Open(m.dsn)
	return miswiredConn{conn, m.change}, err
}

type miswiredConn struct {
	driver.Conn
	change *strings.Replacer
}

func (c miswiredConn) Prepare(query string) (driver.Stmt, error) {
	return c.Conn.Prepare(c.change.Replace(query))
}

func TestRandomStatementsCatchAWrongMerge(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]*strings.Replacer{
		"counts are not added":     strings.NewReplacer("COALESCE(SUM(shardgene_", "COALESCE(MAX(shardgene_"),
		"shares are not weighed":   strings.NewReplacer("/ SUM(shardgene_", "/ COUNT(shardgene_"),
		"a collation is forgotten": strings.NewReplacer(" COLLATE NOCASE,", ",", " COLLATE NOCASE)", ")"),
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, setup{})
			s.adjust = func(cfg *shard.Config) {
				for i, dsn := range s.dsns {
					pool := sql.OpenDB(miswired{poolOf(t, s.one).Driver(), dsn, change})
					t.Cleanup(func() { _ = pool.Close() })
					cfg.Shards[i].Dialector = sqlite.Dialector{Conn: pool}
				}
			}
			s.start(t, "")
			for seed := range uint64(300) {
				if outcome, detail := s.compare(t.Context(), randomStatement(seed, false)); outcome == different && strings.HasPrefix(detail, "row ") {
					t.Logf("caught by seed %d", seed)
					return
				}
			}
			t.Error("no statement has shown it")
		})
	}
}
