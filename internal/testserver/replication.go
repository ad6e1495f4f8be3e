package testserver

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// Replicated is a primary and two read-only replicas, which replicate by GTID.
type Replicated struct {
	Primary  *MySQL
	Replicas [2]*MySQL
}

// WithGTIDs returns the options of a server that can take part in replication.
func WithGTIDs(serverID int) []string {
	return []string{"--log-bin=binlog", "--gtid-mode=ON", "--enforce-gtid-consistency",
		"--server-id=" + strconv.Itoa(serverID), "--relay-log-recovery"}
}

// SharedReplicated is one Replicated for the tests of a package.
type SharedReplicated struct {
	once sync.Once
	Replicated
	err error
}

// Get starts the servers on first use. A test must leave them replicating.
func (s *SharedReplicated) Get(t testing.TB) *Replicated {
	t.Helper()
	mysqld, kind := findSetup(t, chosenSetup())
	s.once.Do(func() { s.err = s.start(mysqld, kind) })
	require.NoError(t, s.err)
	return &s.Replicated
}

func (r *Replicated) start(mysqld string, kind flavor) error {
	var started sync.WaitGroup
	var errs [3]error
	started.Go(func() { r.Primary, errs[2] = startMySQL(mysqld, kind, WithGTIDs(1)) })
	for i := range r.Replicas {
		started.Go(func() { r.Replicas[i], errs[i] = startMySQL(mysqld, kind, append(WithGTIDs(2+i), "--read-only")) })
	}
	started.Wait()
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	for i, replica := range r.Replicas {
		errs[i] = replica.exec(context.Background(), fmt.Sprintf("CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = %d, "+
			"SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1", r.Primary.port), "START REPLICA")
	}
	return errors.Join(errs[:]...)
}

// Stop is for TestMain, after the tests have run.
func (s *SharedReplicated) Stop() {
	for _, server := range append(s.Replicas[:], s.Primary) {
		if server != nil {
			server.remove()
		}
	}
}

// CatchUp waits until both replicas have all that the primary has committed.
func (r *Replicated) CatchUp(t testing.TB) {
	t.Helper()
	executed := r.Primary.Value(t, "SELECT @@GLOBAL.gtid_executed")
	for _, replica := range r.Replicas {
		require.Equal(t, "0", replica.Value(t, "SELECT WAIT_FOR_EXECUTED_GTID_SET('"+executed+"', 60)"), "a replica has stopped")
	}
}

// Value returns what a query of root's selects.
func (m *MySQL) Value(t testing.TB, query string) (value string) {
	t.Helper()
	db, err := sql.Open("mysql", m.DSN(""))
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, db.QueryRow(query).Scan(&value))
	return value
}
