package xa_test

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	driver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/xa"
)

var sharedMySQL testserver.SharedMySQL

func TestMain(m *testing.M) {
	_ = driver.SetLogger(&driver.NopLogger{})
	code := m.Run()
	sharedMySQL.Stop()
	os.Exit(code)
}

func openSite(t *testing.T, dsn string) *xa.Site {
	pool, err := sql.Open("mysql", dsn)
	require.NoError(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	return &xa.Site{Name: "site", Pool: pool}
}

func newSite(t *testing.T, dsn string) *xa.Site {
	s := openSite(t, dsn)
	require.ErrorIs(t, s.Identify(t.Context()), xa.ErrNotSetUp)
	require.NoError(t, errors.Join(s.Create(t.Context()), s.Identify(t.Context())))
	run(t, s.Pool, "CREATE TABLE marks (id VARCHAR(64) PRIMARY KEY)")
	return s
}

// twoSites returns a commit point and the site of a branch.
func twoSites(t *testing.T) xa.Sites {
	return xa.Sites{newSite(t, sharedMySQL.Get(t).NewDatabase(t)), newSite(t, sharedMySQL.Get(t).NewDatabase(t))}
}

func run(t *testing.T, conn dialect.Conn, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := conn.ExecContext(t.Context(), statement)
		require.NoError(t, err)
	}
}

func count(t *testing.T, s *xa.Site, table string) (n int) {
	t.Helper()
	require.NoError(t, dialect.One(t.Context(), s.Pool, "SELECT COUNT(*) FROM "+table, &n))
	return n
}

// prepare takes a transaction to just before its COMMIT, where its process then dies or freezes.
func prepare(t *testing.T, sites xa.Sites, began time.Time) (xa.ID, *sql.Tx) {
	t.Helper()
	id := xa.NewID(sites[0].ID(), began)
	point, err := sites[0].Pool.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	conn, err := sites[1].Pool.Conn(t.Context())
	require.NoError(t, err)
	branch, err := xa.Begin(t.Context(), xa.Start{Conn: conn, Site: sites[1], ID: id, Place: 1, Timeout: time.Minute})
	require.NoError(t, err)
	mark := fmt.Sprintf("INSERT INTO marks VALUES ('%s')", id)
	run(t, point, mark)
	run(t, branch, mark)
	require.NoError(t, xa.Prepare(t.Context(), id, point, []*xa.Branch{branch}))
	xa.Leave([]*xa.Branch{branch})
	return id, point
}

// recoverAfter runs one round that sees the branches, and one that much later.
func recoverAfter(t *testing.T, sites xa.Sites, site *xa.Site, d time.Duration) map[xa.ID]string {
	t.Helper()
	r, now, outcomes := &xa.Recovery{Site: site, Sites: sites, Timeout: time.Minute}, time.Now(), map[xa.ID]string{}
	results, err := r.Round(t.Context(), now)
	require.NoError(t, err)
	require.Empty(t, results)
	results, err = r.Round(t.Context(), now.Add(d))
	require.NoError(t, err)
	for _, result := range results {
		outcomes[result.Transaction] = fmt.Sprint(result.Committed, result.Err)
	}
	return outcomes
}

func TestRecoveryGoesByTheDecision(t *testing.T) {
	sites := twoSites(t)
	committed, first := prepare(t, sites, time.Now())
	rolledBack, second := prepare(t, sites, time.Now())
	frozen, third := prepare(t, sites, time.Now())
	require.NoError(t, errors.Join(first.Commit(), second.Rollback()))
	require.Empty(t, recoverAfter(t, sites, sites[1], xa.Grace-time.Millisecond))
	outcomes := recoverAfter(t, sites, sites[1], xa.Grace)
	require.Equal(t, []string{"true <nil>", "false <nil>"}, []string{outcomes[committed], outcomes[rolledBack]})
	require.Contains(t, outcomes[frozen], xa.ErrUndecided.Error())

	require.Contains(t, recoverAfter(t, sites, sites[1], xa.Patience)[frozen], xa.ErrUndecided.Error())
	require.Eventually(t, func() bool {
		return recoverAfter(t, sites, sites[1], xa.Grace)[frozen] == "false <nil>"
	}, time.Minute, time.Millisecond)
	require.ErrorIs(t, third.Commit(), driver.ErrInvalidConn, "a process that wakes up cannot commit its half")
	require.Equal(t, []int{1, 1, 1},
		[]int{count(t, sites[0], "marks"), count(t, sites[1], "marks"), count(t, sites[0], "shardgene_decisions")})
}

func TestRecoveryNeverGuessesAndTouchesOnlyItsOwn(t *testing.T) {
	sites := twoSites(t)
	id, point := prepare(t, sites, time.Now())
	require.NoError(t, point.Commit())
	stranger, err := sites[1].Pool.Conn(t.Context())
	require.NoError(t, err)
	run(t, stranger, "XA START 'a''b', x'ff'", "INSERT INTO marks VALUES ('stranger')", "XA END 'a''b', x'ff'", "XA PREPARE 'a''b', x'ff'")
	require.NoError(t, stranger.Close())

	// A staging copy on the same server has the same tokens, and none of the decisions.
	staging := twoSites(t)
	for i, s := range sites {
		var token string
		require.NoError(t, dialect.One(t.Context(), s.Pool, "SELECT token FROM shardgene_database", &token))
		run(t, staging[i].Pool, "UPDATE shardgene_database SET token = '"+token+"'")
		require.NoError(t, staging[i].Identify(t.Context()))
	}
	require.Empty(t, recoverAfter(t, staging, staging[1], time.Hour))
	require.Contains(t, recoverAfter(t, sites[1:], sites[1], time.Hour)[id], xa.ErrUnknownSite.Error())

	// The commit point's address now leads to another database.
	pool := sites[0].Pool
	sites[0].Pool = staging[0].Pool
	require.Contains(t, recoverAfter(t, sites, sites[1], time.Hour)[id], xa.ErrUnknownSite.Error())
	sites[0].Pool = pool
	require.NoError(t, sites[0].Identify(t.Context()))
	require.Equal(t, map[xa.ID]string{id: "true <nil>"}, recoverAfter(t, sites, sites[1], xa.Grace))
	run(t, sites[1].Pool, "XA COMMIT 'a''b', x'ff'")
}

func TestADecisionIsKeptWhileAnythingNeedsIt(t *testing.T) {
	sites, old := twoSites(t), time.Now().Add(-2*xa.Retention)
	committed := func(began time.Time) xa.ID {
		id, point := prepare(t, sites, began)
		require.NoError(t, point.Commit())
		return id
	}
	finished, recent := committed(old), committed(time.Now().Add(-xa.Retention))
	recoverAfter(t, sites, sites[1], xa.Grace)
	pending := committed(old)
	_, undecided := prepare(t, sites, old)

	require.NoError(t, sites[:1].Collect(t.Context(), sites[0], time.Minute))
	require.Equal(t, 3, count(t, sites[0], "shardgene_decisions"), "the branches' site has not answered")
	require.NoError(t, sites.Collect(t.Context(), sites[0], 10*time.Second), "it does not wait for the undecided one")
	require.NoError(t, undecided.Rollback())
	for id, want := range map[xa.ID]error{finished: xa.ErrDecisionGone, recent: nil, pending: nil} {
		got, err := sites.Outcome(t.Context(), string(id))
		require.Equal(t, want == nil, got)
		if want != nil {
			require.ErrorContains(t, err, want.Error())
		}
	}
	require.Equal(t, "true <nil>", recoverAfter(t, sites, sites[1], xa.Grace)[pending])
}

func TestADecisionThatIsCommittedDuringACollectionIsKept(t *testing.T) {
	wire, dsn := testserver.NewWire(), sharedMySQL.Get(t).NewDatabase(t)
	sites := xa.Sites{newSite(t, sharedMySQL.Get(t).NewDatabase(t)), newSite(t, dsn)}
	collector, old := xa.Sites{sites[0], openSite(t, wire.DSN(dsn))}, time.Now().Add(-2*xa.Retention)
	commitOne := func() {
		_, point := prepare(t, sites, old)
		require.NoError(t, point.Commit())
	}
	commitOne()
	recoverAfter(t, sites, sites[1], xa.Grace)
	wire.Set(testserver.Trap{Statement: "XA RECOVER", After: true, Do: commitOne})
	require.NoError(t, collector.Collect(t.Context(), sites[0], time.Minute))
	require.False(t, wire.Armed())
	recoverAfter(t, sites, sites[1], xa.Grace)
	require.Equal(t, []int{2, 1}, []int{count(t, sites[1], "marks"), count(t, sites[0], "shardgene_decisions")})
}

func TestReplicasAndTheBinaryLog(t *testing.T) {
	primary, replica := testserver.StartMySQL(t, "--log-bin=binlog",
		"--server-id=1"), testserver.StartMySQL(t, "--server-id=2", "--super-read-only")
	host, port, _ := strings.Cut(primary.Addr, ":")
	replica.Exec(t, fmt.Sprintf("CHANGE REPLICATION SOURCE TO SOURCE_HOST = '%s', SOURCE_PORT = %s, SOURCE_USER = 'root'", host, port),
		"START REPLICA")
	var sites, copies xa.Sites
	for range 2 {
		dsn := primary.NewDatabase(t)
		sites, copies = append(sites, newSite(t, dsn)), append(copies, openSite(t, strings.Replace(dsn, primary.Addr, replica.Addr, 1)))
	}
	id, point := prepare(t, sites, time.Now())

	// The log has the branch's row before any decision, and a snapshot, such as a backup's, does not.
	var events, event string
	require.NoError(t, dialect.Each(t.Context(), sites[0].Pool, "SHOW BINLOG EVENTS",
		nil, []any{new(string), new(int), &event, new(int), new(int), new(string)},
		func() error { events += " " + event; return nil }))
	require.True(t, strings.HasSuffix(events, "Write_rows Query XA_prepare"), events)
	require.Zero(t, count(t, sites[1], "marks"))

	require.Eventually(t, func() bool {
		return dialect.One(t.Context(), copies[0].Pool, "XA RECOVER", new(int), new(int), new(int), &event) == nil &&
			strings.HasPrefix(event, string(id))
	}, time.Minute, 10*time.Millisecond)
	replica.Exec(t, "STOP REPLICA")
	require.NoError(t, point.Commit())

	// The replica lacks the decision, and must not be asked for it, nor have its branch finished.
	require.ErrorIs(t, copies[0].Identify(t.Context()), xa.ErrReadOnly)
	require.Contains(t, recoverAfter(t, xa.Sites{copies[0], sites[1]}, sites[1], time.Hour)[id], xa.ErrReadOnly.Error())
	_, err := (&xa.Recovery{Site: copies[1], Sites: sites, Timeout: time.Minute}).Round(t.Context(), time.Now())
	require.ErrorIs(t, err, xa.ErrReadOnly)

	// If promoted now, it would commit half the transaction. That is why a failover must lose nothing.
	replica.Exec(t, "SET GLOBAL read_only = 0")
	committed, err := copies.Decision(t.Context(), id, false)
	require.NoError(t, err)
	require.False(t, committed)
	replica.Exec(t, "START REPLICA")
	require.Eventually(t, func() bool { return count(t, copies[0], "marks") == 1 }, time.Minute, 10*time.Millisecond)
	primary.Kill()
	require.Equal(t, "true <nil>", recoverAfter(t, copies, copies[1], xa.Grace)[id], "the sites keep their ids on another server")
	require.Equal(t, 1, count(t, copies[1], "marks"))
}

// The ids and the tables are a stored format.
func TestFormat1IsRead(t *testing.T) {
	id, ok := xa.ParseID("sg1-1a3185c5000-0123456789abcdef-00112233445566778899aabb")
	require.True(t, ok)
	require.Equal(t, int64(0x1a3185c5000), id.Began().UnixMilli())
	require.LessOrEqual(t, len(xa.NewID("0123456789abcdef", time.Now())), 64)

	server := sharedMySQL.Get(t)
	server.Exec(t, "CREATE DATABASE frozen",
		"CREATE TABLE frozen.shardgene_database (format INT NOT NULL PRIMARY KEY, token VARCHAR(64) NOT NULL)",
		"CREATE TABLE frozen.shardgene_decisions (id VARCHAR(64) NOT NULL PRIMARY KEY, "+
			"branches TEXT NOT NULL, connection_id BIGINT UNSIGNED NOT NULL)",
		"INSERT INTO frozen.shardgene_database VALUES (1, 'TOKEN')",
		"INSERT INTO frozen.shardgene_decisions VALUES ('sg1-1a3185c5000-ca344195fedf28e5-00112233445566778899aabb', 'fedcba9876543210', 7)")
	defer server.Exec(t, "DROP DATABASE frozen")
	committed, err := xa.Sites{openSite(t, server.DSN("frozen"))}.Outcome(t.Context(),
		"sg1-1a3185c5000-ca344195fedf28e5-00112233445566778899aabb")
	require.NoError(t, err)
	require.True(t, committed)
}

// Version 1 made the first database the commit point, so home may hold a branch.
func TestABranchOfVersion1IsFinishedAtHome(t *testing.T) {
	sites := twoSites(t)
	for _, commits := range []bool{true, false} {
		id := fmt.Sprintf("sg1-%011x-%s-%024x", time.Now().UnixMilli(), sites[1].ID(), time.Now().UnixNano())
		xid := fmt.Sprintf("'%s', '%s-1'", id, sites[0].ID())
		conn, err := sites[0].Pool.Conn(t.Context())
		require.NoError(t, err)
		run(t, conn, "XA START "+xid, "INSERT INTO marks VALUES ('"+id+"')", "XA END "+xid, "XA PREPARE "+xid)
		require.NoError(t, conn.Close())
		if commits {
			run(t, sites[1].Pool, fmt.Sprintf("INSERT INTO shardgene_decisions VALUES ('%s', '%s', 7)", id, sites[0].ID()))
		}
		require.Equal(t, map[xa.ID]string{xa.ID(id): fmt.Sprint(commits, nil)}, recoverAfter(t, sites, sites[0], xa.Grace))
	}
	require.Equal(t, 1, count(t, sites[0], "marks"))
}

func TestAJointIDIsDecidedByHomeOrItsShard(t *testing.T) {
	require.Equal(t, "ffffffffffffff0e", xa.Joint("0123456789abcdef", "fedcba98765432e1"), "a stored format")
	sites, otherHome := twoSites(t), twoSites(t)[0]
	for i, decider := range append(sites, nil) {
		id := xa.NewID(xa.Joint(sites[0].ID(), sites[1].ID()), time.Now())
		if decider != nil {
			run(t, decider.Pool, fmt.Sprintf("INSERT INTO shardgene_decisions VALUES ('%s', '', 7)", id))
		}
		committed, err := sites.Decision(t.Context(), id, false)
		require.NoError(t, err)
		require.Equal(t, decider != nil, committed)

		committed, err = sites[:1].Decision(t.Context(), id, false)
		require.Equal(t, []bool{i == 0, i == 0}, []bool{committed, err == nil}, "home alone can only show a commit")
		_, err = xa.Sites{otherHome, sites[1]}.Decision(t.Context(), id, false)
		require.ErrorIs(t, err, xa.ErrUnknownSite)
	}
}
