// Package backup backs a cluster up as of one moment, restores it, replays binary logs onto it, and accepts the loss of a
// database that has gone back in time.
//
// To find a moment, it pauses the commits that span databases; see pause.go. The copies are made by MySQL's own mysqldump,
// by SQLite's VACUUM INTO, or by the operator's snapshots.
//
// Two invariants:
//  1. A backup's manifest is written last. A folder without one is no backup.
//  2. A database is marked from before a restore first changes it, until all have been loaded. Instances refuse it meanwhile.
package backup

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/models"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/tool"
)

// The errors of this package wrap one of these, a database's, the file system's or the context's.
var (
	// ErrRefused reports something that is not safe or not possible as asked. Nothing was changed.
	ErrRefused = errors.New("backup: refused")
	// ErrDamaged reports a backup that is not whole.
	ErrDamaged = errors.New("backup: the backup is not whole")
)

func refuse(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrRefused, fmt.Sprintf(format, args...))
}

func interrupted(ctx context.Context) error {
	if ctx.Err() == nil {
		return nil
	}
	return fmt.Errorf("backup: interrupted before its end: %w", ctx.Err())
}

// Progress reports how many bytes are done. For a dump, Total is an estimate that Done may pass.
type Progress struct{ Done, Total int64 }

// cluster is the databases of a config file.
type cluster struct {
	*tool.Cluster
	dialect *dialect.Dialect
	// databases has each one once, with home first.
	databases []*database
	closers   []func() error
	// atomic is true if the catalogs record atomic commit.
	atomic bool
	// lastPause is how long the latest pause took.
	lastPause time.Duration
}

// database is home, a shard's database or a store, or several of those.
type database struct {
	// names has "home", its shards' names, and "store N".
	names []string
	dsn   string
	pool  *sql.DB
	// own is nil for a database that is only a store.
	own  *pool.Database
	page history.Page
}

// beat returns the last one in the history of a MySQL database.
func (d *database) beat(ctx context.Context) (int64, error) {
	page, err := (&history.Table{MySQL: true}).ReadOn(ctx, d.pool)
	return page.Beat.At, err
}

func (d *database) wrap(err error) error { return fault.OnShard(d.names[0], dialect.WithRemedy(err)) }

// open reaches every database. For a restore, targets names those that it will fill. The others may then be down, and
// SQLite's files are not opened, since they may be missing or damaged.
func open(ctx context.Context, file *config.File, targets []string) (_ *cluster, err error) {
	opened, err := tool.Open(file, tool.Options{})
	if err != nil {
		return nil, err
	}
	c := &cluster{Cluster: opened, dialect: opened.Topology.Dialect}
	t := c.Topology
	all := []*database{{names: []string{pool.HomeName}, dsn: models.DSN(file.Dialector(file.Home)), pool: c.Pool(t.Home), own: t.Home}}
	for i, s := range t.Shards {
		all = append(all, &database{names: []string{s.Name}, dsn: models.DSN(file.Dialector(file.Shards[i].DSN)), pool: c.Pool(s.DB), own: s.DB})
	}
	for i, dsn := range file.Stores.SQL {
		store := &database{names: []string{fmt.Sprint("store ", i)}, dsn: models.DSN(file.Dialector(dsn))}
		db, err := models.Open(models.Existing(file.Dialector(dsn)))
		if err != nil {
			return nil, errors.Join(err, c.close())
		}
		store.pool = models.Home(db).SQL
		all, c.closers = append(all, store), append(c.closers, store.pool.Close)
	}
	for _, db := range all {
		if err := c.add(ctx, db, targets != nil); err != nil && (targets == nil || slices.Contains(targets, db.names[0])) {
			return nil, errors.Join(err, c.close())
		}
	}
	return c, nil
}

// add adds a database, or only its name if it is one of those before.
func (c *cluster) add(ctx context.Context, db *database, forRestore bool) (err error) {
	same := slices.IndexFunc(c.databases, func(other *database) bool { return other.pool == db.pool })
	if same < 0 {
		ctx, cancel := context.WithTimeout(ctx, c.Topology.Timeout)
		defer cancel()
		if c.dialect.Networked || !forRestore {
			db.page, err = (&history.Table{MySQL: c.dialect.Networked}).ReadOn(ctx, db.pool)
		} else if !c.dialect.InMemory(db.dsn) {
			db.page.Identity, err = fileOf(db.dsn)
		}
		same = slices.IndexFunc(c.databases, func(other *database) bool { return other.page.Identity == db.page.Identity })
	}
	switch {
	case err != nil:
		return db.wrap(err)
	case same >= 0:
		c.databases[same].names = append(c.databases[same].names, db.names...)
	case db.page.Identity == "":
		return refuse("%q is a database in memory; use files", db.names[0])
	case db.page.ReadOnly:
		return refuse("the server of %q is read-only; point its DSN at the primary", db.names[0])
	case db.page.Closed:
		return refuse("%q has autocommit off, or its account may not read all tables; correct its DSN or its grants", db.names[0])
	default:
		c.databases = append(c.databases, db)
	}
	return nil
}

func (c *cluster) close() (err error) {
	for _, closePart := range c.closers {
		err = errors.Join(err, closePart())
	}
	return errors.Join(err, c.Close())
}

// each calls do for all databases at once, and returns the first error.
func each(ctx context.Context, databases []*database, do func(ctx context.Context, i int, db *database) error) error {
	all, ctx := errgroup.WithContext(ctx)
	for i, db := range databases {
		all.Go(func() error { return db.wrap(do(ctx, i, db)) })
	}
	return all.Wait()
}

// openSound is open for a cluster that is about to be recorded. A copy of any other would only look whole.
func openSound(ctx context.Context, file *config.File) (*cluster, error) {
	c, err := open(ctx, file, nil)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(c.WatchStores(file), c.checkGenes(ctx)); err != nil {
		return nil, errors.Join(err, c.close())
	}
	// The beat also dates the backup, should one database be restored from it alone.
	members, _ := c.Topology.History.Members()
	err = c.Topology.History.Milestone(ctx, members...)
	for _, m := range members {
		err = errors.Join(err, m.Problem())
	}
	if err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

// checkGenes refuses a config that leaves out a shard with rows, or leads to another cluster's.
func (c *cluster) checkGenes(ctx context.Context) error {
	layout := c.Schema.Layout
	covered := make([]bool, layout.Capacity().Genes)
	var seed catalog.Cluster
	for _, db := range c.Topology.Databases() {
		snapshot, err := c.Topology.Catalog(c.Pool(db)).Read(ctx, len(covered), nil)
		if err != nil {
			return fault.OnShard(db.Name, err)
		}
		for _, s := range c.Topology.ShardsIn(db) {
			record, err := snapshot.Record(catalog.Expected{Name: s.Name, Suffix: s.Suffix, Layout: layout})
			if err != nil {
				return fault.Mismatch(s.Name, "%v", err)
			} else if record.Ready && !seed.Includes(record.Entry) {
				return fault.Mismatch(s.Name, "its database and another shard's belong to different clusters; check the DSNs")
			}
			c.atomic = c.atomic || record.Has(catalog.AtomicCommit)
			for gene, g := range record.Genes {
				covered[gene] = covered[gene] || g.Owner == s.Name || (g.State == catalog.Incoming && c.Topology.Lists(g.Peer))
			}
		}
	}
	if gene := slices.Index(covered, false); gene >= 0 {
		return refuse("no listed shard owns gene %d; list every shard in the config, and see shardgene doctor", gene)
	}
	return nil
}

// fileOf returns the path of a SQLite database.
func fileOf(dsn string) (string, error) {
	path, _, _ := strings.Cut(dsn, "?")
	if !strings.HasPrefix(path, "file:") {
		return filepath.Abs(path)
	}
	uri, err := url.Parse(path)
	if err == nil && uri.Opaque != "" {
		uri.Path, err = url.PathUnescape(uri.Opaque)
	}
	if err != nil {
		return "", refuse("its DSN is no valid URI; give the file's path")
	}
	return filepath.Abs(uri.Path)
}

// texts returns the values of a query's only column.
func texts(ctx context.Context, conn dialect.Conn, query string) (all []string, err error) {
	var text string
	err = dialect.Each(ctx, conn, query+dialect.NoLimit, nil, []any{&text}, func() error { all = append(all, text); return nil })
	return all, err
}

func execAll(ctx context.Context, conn dialect.Conn, statements ...string) error {
	for _, statement := range statements {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// meter counts the bytes that are written to it, and reports them. It is safe for concurrent use, and fails once its
// context has ended.
type meter struct {
	ctx    context.Context
	report func(Progress)

	mu sync.Mutex
	Progress
}

func (m *meter) Write(data []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.Done += int64(len(data)); m.report != nil {
		m.report(m.Progress)
	}
	return len(data), m.ctx.Err()
}

// eachLine calls visit with each line and its end, however long it is.
func eachLine(text io.Reader, visit func(line []byte) error) error {
	for lines := bufio.NewReaderSize(text, 1<<16); ; {
		line, readErr := lines.ReadBytes('\n')
		if err := visit(line); err != nil || errors.Is(readErr, io.EOF) {
			return err
		} else if readErr != nil {
			return readErr
		}
	}
}
