package backup

import (
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
)

// RestoreOptions tune [Restore].
type RestoreOptions struct {
	// Only, unless empty, restores just the database of this shard, of "home", or of a store such as "store 0". The other
	// databases must be in use still. It then refuses to serve until its loss is accepted.
	Only string
	// Overwrite deletes all that is in the databases first. Otherwise they must be empty.
	Overwrite bool
	// Progress, if set, is called as bytes are checked and loaded, by one goroutine at a time.
	Progress func(Progress)
}

// Restore loads a backup into the config's databases. It changes nothing until it has checked every file, and that the databases
// are empty. Run it again after a failure: databases that it has begun count as empty.
func Restore(ctx context.Context, file *config.File, dir string, opts RestoreOptions) (Manifest, error) {
	m, err := readManifest(dir)
	switch {
	case err != nil:
		return m, err
	case m.Driver != file.Driver:
		return m, refuse("the backup is of %.20q, and the config has %s; use the backup's own config", m.Driver, file.Driver)
	case slices.ContainsFunc(m.Databases, func(d Database) bool { return d.File == "" }):
		return m, refuse("this backup is made of your own snapshots; restore each database from its snapshot")
	case file.Driver == "mysql" && findProgram("mysql") != nil:
		return m, findProgram("mysql")
	}
	copies := slices.DeleteFunc(slices.Clone(m.Databases), func(d Database) bool {
		return opts.Only != "" && !slices.Contains(d.Names, opts.Only)
	})
	if len(copies) == 0 {
		return m, refuse("the backup has no database %.80q; see the names in its %s", opts.Only, manifestName)
	}
	r := &restore{RestoreOptions: opts, dir: dir, copies: copies, meter: &meter{ctx: ctx, report: opts.Progress}}
	var names []string
	for _, stored := range copies {
		r.meter.Total, names = r.meter.Total+2*stored.Bytes, append(names, stored.Names...)
	}
	for _, stored := range copies {
		if err := stored.verify(dir, r.meter); err != nil {
			return m, err
		}
	}
	if r.cluster, err = open(ctx, file, names); err != nil {
		return m, err
	}
	defer r.close()
	if err := r.findTargets(ctx, m); err != nil {
		return m, err
	}
	load := r.loadFiles
	if r.dialect.Networked {
		load = r.loadDumps
	}
	if err := load(ctx); err != nil {
		return m, fmt.Errorf("%w; remove the cause, and run this again", cmp.Or(ctx.Err(), err))
	}
	return m, nil
}

// restore is the state of one.
type restore struct {
	*cluster
	RestoreOptions
	dir   string
	meter *meter
	// targets has the database for each of the copies.
	copies  []Database
	targets []*database
}

func (r *restore) findTargets(ctx context.Context, m Manifest) error {
	var backedUp []string
	for _, stored := range m.Databases {
		backedUp = append(backedUp, stored.Names...)
	}
	for _, stored := range r.copies {
		// The config may have gained shards since.
		i := slices.IndexFunc(r.databases, func(db *database) bool {
			known := slices.DeleteFunc(slices.Clone(db.names), func(name string) bool { return !slices.Contains(backedUp, name) })
			return slices.Equal(slices.Sorted(slices.Values(known)), slices.Sorted(slices.Values(stored.Names)))
		})
		if i < 0 {
			return refuse("the backup has %.64q in one database of their own, and the config does not; use the config of that time", stored.Names)
		}
		r.targets = append(r.targets, r.databases[i])
	}
	for _, db := range r.databases {
		isTarget := slices.Contains(r.targets, db)
		if (isTarget && (r.Overwrite || db.page.Loading)) || (!isTarget && (r.Only != "" || db.own == nil)) {
			continue
		}
		switch tables, err := r.dialect.Tables(ctx, db.pool); {
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return db.wrap(err)
		case len(tables) > 0 && !isTarget:
			return refuse("%q is not in the backup, and has tables that would not fit it; empty it, or take it out of the config", db.names[0])
		case len(tables) > 0:
			return refuse("the database of %q is not empty: it has the table %q; "+
				"use empty databases, or add --overwrite to delete all that is in them", db.names[0], tables[0])
		}
	}
	return nil
}

func (r *restore) loadDumps(ctx context.Context) error {
	onAll := func(statement string) func(context.Context) error {
		return func(ctx context.Context) error {
			return each(ctx, r.targets, func(ctx context.Context, _ int, db *database) error { return execAll(ctx, db.pool, statement) })
		}
	}
	return inOrder(ctx,
		onAll("CREATE TABLE IF NOT EXISTS "+history.LoadingName+" (id INT NOT NULL PRIMARY KEY)"),
		func(ctx context.Context) error { return each(ctx, r.targets, r.loadDump) },
		onAll("DROP TABLE "+history.LoadingName))
}

func (r *restore) loadDump(ctx context.Context, i int, db *database) error {
	if err := empty(ctx, db); err != nil {
		return err
	}
	file, err := os.Open(filepath.Join(r.dir, r.copies[i].File))
	if err != nil {
		return err
	}
	defer file.Close()
	// In binary mode, nothing in a dump can run a command of the client's, such as a shell.
	load, err := newClient(ctx, db, "mysql", "--binary-mode", "--comments")
	if err == nil {
		load.Stdin, err = gzip.NewReader(io.TeeReader(file, r.meter))
	}
	if err == nil {
		err = load.start()
	}
	if err != nil {
		return err
	}
	load.connect()
	return load.wait()
}

// empty drops all that a dump could hold, except the restore's own mark.
func empty(ctx context.Context, db *database) error {
	conn, err := db.pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer pool.Discard(conn)
	statements := []string{"SET foreign_key_checks = 0, lock_wait_timeout = 30"}
	var kind, name string
	err = dialect.Each(ctx, conn, "SELECT 'EVENT', event_name FROM information_schema.events WHERE event_schema = DATABASE() "+
		"UNION ALL SELECT routine_type, routine_name FROM information_schema.routines WHERE routine_schema = DATABASE() "+
		"UNION ALL SELECT IF(table_type = 'VIEW', 'VIEW', 'TABLE'), table_name FROM information_schema.tables WHERE table_schema = DATABASE()"+
		dialect.NoLimit, nil, []any{&kind, &name}, func() error {
		if name != history.LoadingName {
			statements = append(statements, "DROP "+kind+" IF EXISTS "+dialect.Quote(name))
		}
		return nil
	})
	if err != nil {
		return err
	}
	return execAll(ctx, conn, statements...)
}

// loadFiles is the restore of SQLite. All files are written beside their targets before any takes its place.
func (r *restore) loadFiles(context.Context) error {
	for i, db := range r.targets {
		defer os.Remove(db.page.Identity + draft)
		if err := r.copyFile(filepath.Join(r.dir, r.copies[i].File), db.page.Identity); err != nil {
			return db.wrap(err)
		}
	}
	if err := r.close(); err != nil {
		return err
	}
	for _, db := range r.targets {
		path := db.page.Identity
		// SQLite would apply the old file's journal to the new one.
		for _, journal := range []string{"-wal", "-shm", "-journal"} {
			if err := os.Remove(path + journal); !errors.Is(err, fs.ErrNotExist) && err != nil {
				return err
			}
		}
		if err := cmp.Or(os.Rename(path+draft, path), syncPath(filepath.Dir(path))); err != nil {
			return err
		}
	}
	return nil
}

// draft ends the name of a SQLite file until it takes its place.
const draft = ".restoring"

// copyFile writes a file's draft, with the permissions of the file that it will replace.
func (r *restore) copyFile(from, to string) error {
	permissions := fs.FileMode(0o600)
	if replaced, err := os.Stat(to); err == nil {
		permissions = replaced.Mode().Perm()
	} else if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to+draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, permissions)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.MultiWriter(target, r.meter), source)
	return cmp.Or(err, target.Sync(), target.Close())
}
