package testserver

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
)

// MySQL is a running mysqld whose root has no password.
type MySQL struct{ *Process }

func findMySQL(t testing.TB) string {
	t.Helper()
	path, err := exec.LookPath("mysqld")
	if err != nil {
		missing(t, "no mysqld on PATH; get one with: micromamba create -y -p DIR -c conda-forge mysql-server=8.4, and add DIR/bin to PATH")
	}
	path, err = filepath.EvalSymlinks(path) // mysqld finds its plugins beside itself
	require.NoError(t, err)
	return path
}

// StartMySQL starts a server for one test. The options override the defaults.
func StartMySQL(t testing.TB, options ...string) *MySQL {
	t.Helper()
	server, err := startMySQL(findMySQL(t), options)
	require.NoError(t, err)
	t.Cleanup(server.remove)
	return server
}

func startMySQL(mysqld string, options []string) (*MySQL, error) {
	p, err := newProcess()
	if err != nil {
		return nil, err
	}
	server := &MySQL{p}
	// Commits reach the operating system, so they survive a kill, but not the disk, which is slow.
	base := []string{
		mysqld, "--no-defaults", "--datadir=" + filepath.Join(p.dir, "data"), "--innodb-flush-method=nosync",
		"--innodb-flush-log-at-trx-commit=2", "--innodb-doublewrite=OFF", "--innodb-redo-log-capacity=32M", "--sync-binlog=0",
	}
	if os.Geteuid() == 0 {
		base = append(base, "--user=root")
	}
	if output, err := Command(mysqld, slices.Concat(base[1:], []string{"--initialize-insecure"})...).CombinedOutput(); err != nil {
		p.remove()
		return nil, fmt.Errorf("initializing mysqld: %w\n%s", err, output)
	}
	p.argv = slices.Concat(base, []string{
		"--bind-address=127.0.0.1", "--port=" + strconv.Itoa(p.port), "--socket=" + filepath.Join(p.dir, "socket"),
		"--mysqlx=OFF", "--skip-log-bin", "--performance-schema=OFF", "--max-connections=1000",
		"--character-set-server=utf8mb4", "--collation-server=utf8mb4_0900_ai_ci", // as in Oracle's builds
	}, options)
	p.ready = func(ctx context.Context) error { return server.exec(ctx, "DO 1") }
	if err := p.Start(); err != nil {
		p.remove()
		return nil, err
	}
	return server, nil
}

// DSN returns root's DSN for a database.
func (m *MySQL) DSN(database string) string {
	return fmt.Sprintf("root@tcp(%s)/%s?parseTime=true", m.Addr, database)
}

func (m *MySQL) exec(ctx context.Context, statements ...string) error {
	cfg, err := mysql.ParseDSN(m.DSN(""))
	if err != nil {
		return err
	}
	cfg.Logger = &mysql.NopLogger{}
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return err
	}
	db := sql.OpenDB(connector)
	defer db.Close()
	for _, statement := range statements {
		if _, err := db.ExecContext(ctx, statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

// Exec runs statements as root.
func (m *MySQL) Exec(t testing.TB, statements ...string) {
	t.Helper()
	require.NoError(t, m.exec(context.Background(), statements...))
}

// NewDatabase creates an empty database and returns its DSN.
func (m *MySQL) NewDatabase(t testing.TB) string {
	t.Helper()
	name := "t" + rand.Text()[:12]
	m.Exec(t, "CREATE DATABASE "+name)
	return m.DSN(name)
}

// SharedMySQL is one server for the tests of a package that do not disturb it.
type SharedMySQL struct {
	once   sync.Once
	server *MySQL
	err    error
}

// Get starts the server on first use.
func (s *SharedMySQL) Get(t testing.TB) *MySQL {
	t.Helper()
	mysqld := findMySQL(t)
	s.once.Do(func() { s.server, s.err = startMySQL(mysqld, nil) })
	require.NoError(t, s.err)
	return s.server
}

// Stop is for TestMain, after the tests have run.
func (s *SharedMySQL) Stop() {
	if s.server != nil {
		s.server.remove()
	}
}
