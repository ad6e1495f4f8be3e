package architecture

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

type Order struct {
	OrderNo orderno.ID `gorm:"primaryKey"`
	UserID  int64
	Ref     *string `gorm:"size:20;uniqueIndex"`
	Status  string  `gorm:"size:20"`
	Cents   int64
}

// event is something that reached a database, with the packages on the call stack from the outermost on.
type event struct {
	database, sql string
	stack         []string
}

// recorder notes the call stack of whatever reaches a database.
type recorder struct {
	mu     sync.Mutex
	events []event
}

var (
	frameOfOurs = regexp.MustCompile(`^` + regexp.QuoteMeta(module) + `(?:shard/internal/)?(\w+)\.`)
	closure     = regexp.MustCompile(`\.func\d|-range\d|\.geneOf$`) // route passes that method as a closure
)

// note takes a closure for the code of the package that wrote it. So when a function has only
// lent a connection to its caller's closure, as Tx.Send does, it is left out.
func (r *recorder) note(database, sql string) {
	pcs := make([]uintptr, 256)
	var functions []string
	for frames, more := runtime.CallersFrames(pcs[:runtime.Callers(0, pcs)]), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		functions = append(functions, frame.Function)
	}
	var stack []string
	for _, function := range slices.Backward(functions) {
		switch name := frameOfOurs.FindStringSubmatch(function); {
		case strings.Contains(function, "/background.") || strings.HasSuffix(function, "Database).probe"):
			return
		case strings.Contains(function, "/pool.(*Watched)") || strings.Contains(function, "/deadlock.(*watch)"):
		case name == nil || (stack != nil && stack[len(stack)-1] == name[1]):
		case closure.MatchString(function) && slices.Contains(stack, name[1]):
			for stack[len(stack)-1] != name[1] {
				stack = stack[:len(stack)-1]
			}
		case closure.MatchString(function) && slices.Equal(stack, []string{"send"}): // on a goroutine that send started for its caller
			stack = []string{name[1]}
		default:
			stack = append(stack, name[1])
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, event{database, sql, stack})
}

func (r *recorder) during(work func()) []event {
	r.mu.Lock()
	r.events = nil
	r.mu.Unlock()
	work()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.events
}

// recordedConn hides the driver's short cuts, so that each statement is prepared.
type recordedConn struct {
	driver.Conn
	recordedDatabase
}

func (c recordedConn) Prepare(query string) (driver.Stmt, error) {
	c.note(c.name, query)
	return c.Conn.Prepare(query)
}

// ExecContext serves statements such as SAVEPOINT, which cannot be prepared.
func (c recordedConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if len(args) > 0 {
		return nil, driver.ErrSkip
	}
	c.note(c.name, query)
	return c.Conn.(driver.ExecerContext).ExecContext(ctx, query, nil)
}

func (c recordedConn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	c.note(c.name, "BEGIN")
	tx, err := c.Conn.(driver.ConnBeginTx).BeginTx(ctx, opts)
	return recordedTx{tx, c.recordedDatabase}, err
}

type recordedTx struct {
	driver.Tx
	recordedDatabase
}

func (t recordedTx) Commit() error {
	t.note(t.name, "COMMIT")
	return t.Tx.Commit()
}

type recordedDatabase struct {
	*recorder
	driver.Connector
	name string
}

func (d recordedDatabase) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := d.Connector.Connect(ctx)
	return recordedConn{conn, d}, err
}

// key is an argument that notes who reads it before a driver does.
type key struct {
	*recorder
	id int64
}

func (k key) Value() (driver.Value, error) {
	k.note("none", "reads the key")
	return k.id, nil
}

// shop is home and two shards on MySQL.
func shop(t *testing.T, oldBelow orderno.ID) (*recorder, *gorm.DB) {
	server, r := sharedMySQL.Get(t), &recorder{}
	open := func(name string) gorm.Dialector {
		cfg, err := mysqldriver.ParseDSN(server.NewDatabase(t))
		require.NoError(t, err)
		connector, err := mysqldriver.NewConnector(cfg)
		require.NoError(t, err)
		pool := sql.OpenDB(recordedDatabase{r, connector, name})
		t.Cleanup(func() { require.NoError(t, pool.Close()) })
		return mysql.New(mysql.Config{Conn: pool})
	}
	db, err := gorm.Open(open("home"), &gorm.Config{Logger: logger.Discard})
	require.NoError(t, err)
	cluster, err := shard.New(shard.Config{
		Shards: []shard.Shard{{Name: "db0", Dialector: open("db0")}, {Name: "db1", Dialector: open("db1")}},
		Tables: []shard.Table{{Model: &Order{}, Key: "user_id", Numbers: []string{"order_no"}, Lookups: []string{"ref"}}},
		Logger: slog.New(slog.DiscardHandler), OldBelow: oldBelow, AutoScatter: oldBelow > 0, MaxFanOut: 1,
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, cluster.Close()) })
	require.NoError(t, db.Use(cluster))
	require.NoError(t, cluster.AutoMigrate(t.Context()))
	require.NoError(t, db.Create(&Order{UserID: 37, Ref: new("first")}).Error)
	return r, db
}

var sharedMySQL testserver.SharedMySQL

func TestMain(m *testing.M) {
	code := m.Run()
	sharedMySQL.Stop()
	os.Exit(code)
}

func report(db *gorm.DB) error {
	return db.WithContext(shard.Scatter(db.Statement.Context)).
		Raw("SELECT status, AVG(cents) AS cents FROM orders GROUP BY status").Scan(&[]map[string]any{}).Error
}

// A row of a trace has the database, the start of the SQL, and the call stack.
func TestThePageTracesWhatReallyHappens(t *testing.T) {
	r, db := shop(t, 0)
	require.NoError(t, report(db)) // the first one also tests the server
	for heading, call := range map[string]func() error{
		"A keyed read":            func() error { return db.Find(&[]Order{}, "user_id = ?", key{r, 37}).Error },
		"A Create with a look-up": func() error { return db.Create(&Order{UserID: 37, Ref: new("second")}).Error },
		"A report":                func() error { return report(db) },
	} {
		events := r.during(func() { require.NoError(t, call()) })
		// The generator works on goroutines of its own, and the driver reads the key again.
		events = slices.DeleteFunc(events, func(e event) bool {
			return len(e.stack) == 0 || e.stack[0] == "orderno" || (e.database == "none" && !slices.Contains(e.stack, "route"))
		})
		events = slices.CompactFunc(events, func(a, b event) bool {
			return a.database == b.database && slices.Equal(a.stack, b.stack) && a.sql == b.sql
		})
		var actual, documented []string
		rows := section(t, heading)
		for i, e := range events {
			start := e.sql
			if i < len(rows) && strings.HasPrefix(strings.ReplaceAll(e.sql, "`", ""), strings.TrimSuffix(strings.Trim(rows[i][1], "`"), "…")) {
				start = rows[i][1]
			}
			actual = append(actual, fmt.Sprintf("%s | %.150s | %s", e.database, start, strings.Join(e.stack, " > ")))
		}
		for _, row := range rows {
			documented = append(documented, strings.Join(row[:3], " | "))
		}
		assert.Equal(t, documented, actual, heading)
	}
}

func TestCallsOnlyGoDown(t *testing.T) {
	floorOf := floors(t)
	r, db := shop(t, 1000)
	all := db.WithContext(shard.NonAtomicWrites(shard.Scatter(t.Context())))
	events := r.during(func() {
		require.NoError(t, errors.Join(
			report(db),
			db.Create(&Order{OrderNo: 7, UserID: 2, Ref: new("old")}).Error,
			db.Take(&Order{}, "order_no = 7").Error,
			db.Take(&Order{}, "ref = 'first'").Error,
			all.Exec("UPDATE orders SET cents = UNIX_TIMESTAMP(), ref = CONCAT(ref, '!') ORDER BY order_no LIMIT 2").Error,
			all.Transaction(func(tx *gorm.DB) error {
				require.ErrorContains(t, tx.Create(&Order{UserID: 4, Ref: new("first!")}).Error, "Duplicate entry")
				return errors.Join(tx.Exec("DELETE FROM orders WHERE order_no = 7 OR ref = 'none'").Error, report(tx))
			})))
	})
	seen := map[string]bool{}
	for _, e := range events {
		for i := 1; i < len(e.stack) && e.stack[0] != "orderno"; i++ {
			from, to := e.stack[i-1], e.stack[i]
			seen[from+" > "+to] = true
			if from != "pushdown" || to != "engine" { // the one recursion
				assert.Less(t, floorOf[from], floorOf[to], "%v for %s", e.stack, e.sql)
			}
		}
	}
	for _, call := range []string{"engine > lookupindex", "engine > pushdown", "pushdown > engine", "engine > send", "engine > txn"} {
		assert.True(t, seen[call], "the calls above should include %s", call)
	}
}
