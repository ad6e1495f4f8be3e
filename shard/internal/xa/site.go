package xa

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/topology"
	"github.com/shardgene/shardgene/shard/internal/witness"
)

var (
	// ErrNotSetUp reports a site without its tables, or without its id in them.
	ErrNotSetUp = errors.New("it lacks the tables for atomic commit")
	// ErrReadOnly reports a replica. A decision that is not replicated yet would seem absent there, and its
	// branches would be wrongly rolled back.
	ErrReadOnly = pool.ErrReadOnly
)

// Site is one database. It is safe for concurrent use.
type Site struct {
	// Name is home's, or that of its first shard.
	Name string
	// Pool is for this package's own queries.
	Pool *sql.DB
	// History and Member, if set, keep a database that has lost decisions from being believed.
	History *witness.Watch
	Member  *witness.Member

	// db and spare are set for the site of a running instance, whose queries must not queue behind the application's.
	db    *pool.Database
	spare func(context.Context, *pool.Database, func(pool.Conn) error) error

	identity atomic.Pointer[identity]
	// repeatable is true if its transactions have REPEATABLE READ by default.
	repeatable atomic.Bool
	// marked counts the marks that this instance has left there since it last swept them.
	marked atomic.Int64
}

func (s *Site) withConn(ctx context.Context, do func(pool.Conn) error) error {
	if s.spare != nil {
		return s.spare(ctx, s.db, do)
	}
	conn, err := s.Pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return do(conn)
}

// NewSite returns the site of one of the topology's databases.
func NewSite(t *topology.Topology, db *pool.Database) *Site {
	return &Site{Name: db.Name, Pool: t.Side(db).SQL, History: t.History, Member: t.Member(db)}
}

// Repeatable reports whether the site's default isolation level is known to be REPEATABLE READ.
func (s *Site) Repeatable() bool { return s.repeatable.Load() }

// identity is a site's database id, and the server on which it was last seen.
type identity struct{ id, server string }

// ID returns the site's id, or "" if it has not been read yet.
func (s *Site) ID() string {
	if known := s.identity.Load(); known != nil {
		return known.id
	}
	return ""
}

// Check says why the site's server or account cannot take part. The problem is empty if they can.
func (s *Site) Check(ctx context.Context) (problem, remedy string, err error) {
	err = s.withConn(ctx, func(conn pool.Conn) (err error) {
		problem, remedy, err = s.check(ctx, conn)
		return err
	})
	return problem, remedy, err
}

func (s *Site) check(ctx context.Context, conn dialect.Conn) (problem, remedy string, err error) {
	server, err := dialect.MySQL().Server(ctx, conn)
	switch {
	case err != nil:
		return "", "", err
	case server.Problem != "":
		problem, remedy = server.ProblemAndRemedy()
		return problem, remedy, nil
	case !server.AtLeast(8, 0, 30): // before that, a crash could leave the binary log and InnoDB at odds over a branch
		return "atomic commit needs MySQL 8.0.30 or later, and its server is " + server.Version, "upgrade it", nil
	case server.LogsStatements:
		return "binlog_format is STATEMENT, in which XA transactions do not replicate safely", "set it to ROW", nil
	}
	var detaches, repeatable bool
	err = dialect.One(ctx, conn, "SELECT @@xa_detach_on_prepare, @@transaction_isolation = 'REPEATABLE-READ'", &detaches, &repeatable)
	if err != nil {
		return "", "", err
	}
	if s.repeatable.Store(repeatable); !detaches {
		return "xa_detach_on_prepare is off, so no other instance could finish the transaction of a frozen one", "set it to ON", nil
	}
	if _, err = list(ctx, conn, ""); dialect.Denied(err) {
		return "its account may not run XA RECOVER, so nothing could finish an interrupted commit",
			"run GRANT XA_RECOVER_ADMIN ON *.* for it", nil
	}
	return "", "", err
}

// Create creates the site's tables if they are missing.
func (s *Site) Create(ctx context.Context) error {
	for _, ddl := range DDL() {
		if _, err := s.Pool.ExecContext(ctx, ddl); err != nil {
			return err
		}
	}
	return nil
}

// Identify learns the site's id, and gives it one if its tables are new.
func (s *Site) Identify(ctx context.Context) error {
	return s.withConn(ctx, func(conn pool.Conn) error {
		_, err := s.identify(ctx, conn)
		if !errors.Is(err, ErrNotSetUp) {
			return err
		}
		_, err = conn.ExecContext(ctx, "INSERT INTO shardgene_database VALUES (1, ?) ON DUPLICATE KEY UPDATE format = format", rand.Text())
		if err == nil || dialect.NoSuchTable(err) {
			_, err = s.identify(ctx, conn)
		}
		return err
	})
}

// primary is a connection to a site whose id was just read, and whose server is not read-only.
type primary struct {
	pool.Conn
	id string
	// now is the server's time.
	now time.Time
}

// identify reads the site's id. The id includes the database's name, so that a copy under another name cannot
// claim the original's branches.
func (s *Site) identify(ctx context.Context, conn dialect.Conn) (p primary, err error) {
	var token, name, server string
	var readOnly bool
	var now int64
	err = dialect.One(ctx, conn,
		"SELECT token, DATABASE(), @@server_uuid, @@read_only OR @@innodb_read_only, UNIX_TIMESTAMP() FROM shardgene_database WHERE format = 1",
		&token, &name, &server, &readOnly, &now)
	switch {
	case dialect.NoSuchTable(err) || (err == nil && token == ""):
		return p, ErrNotSetUp
	case err != nil:
		return p, err
	}
	hash := sha256.Sum256([]byte(token + "/" + name))
	p.id, p.now = fmt.Sprintf("%x", hash[:8]), time.Unix(now, 0)
	s.identity.Store(&identity{p.id, server})
	if readOnly {
		return p, ErrReadOnly
	}
	return p, nil
}

// onPrimary runs do on the site's primary. It identifies the server each time, since a failover can change
// where an address leads.
func (s *Site) onPrimary(ctx context.Context, do func(primary) error) error {
	return s.withConn(ctx, func(conn pool.Conn) error {
		p, err := s.identify(ctx, conn)
		if err != nil {
			return err
		}
		p.Conn = conn
		return do(p)
	})
}

// Prepared lists the site's prepared branches.
func (s *Site) Prepared(ctx context.Context) (branches []XID, err error) {
	err = s.onPrimary(ctx, func(p primary) error {
		branches, err = list(ctx, p, p.id)
		return err
	})
	return branches, err
}

// list returns the site's prepared branches. It skips those of other databases on the server, and of other
// programs.
func list(ctx context.Context, conn dialect.Conn, site string) (branches []XID, err error) {
	var idLength int
	var data string
	err = dialect.Each(ctx, conn, "XA RECOVER", nil, []any{new(int), &idLength, new(int), &data}, func() error {
		idLength = min(idLength, len(data))
		id, ours := ParseID(data[:idLength])
		if part := partForm.FindStringSubmatch(data[idLength:]); ours && part != nil && part[1] == site {
			branches = append(branches, XID{id, part[0]})
		}
		return nil
	})
	return branches, err
}

// finish commits or rolls back a prepared branch. It is not an error if someone else has already done so.
func (s *Site) finish(ctx context.Context, branch XID, commit bool) error {
	return s.onPrimary(ctx, func(p primary) error {
		_, err := p.ExecContext(ctx, branch.statement(finishing(commit)))
		if dialect.BranchIsGone(err) {
			return nil
		}
		return err
	})
}
