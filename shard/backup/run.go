package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
)

// snapshotPause is the default of Options.MaxPause with a Snapshot. A commit that waits for over 5 s fails.
const snapshotPause = 3 * time.Second

// Options tune [Run].
type Options struct {
	// Snapshot, if set, is called in the pause, in place of the dumps. It must have fixed a snapshot of every
	// database when it returns, and must return when its context ends.
	Snapshot func(context.Context) error
	// MaxPause limits the pause in which the dumps begin, or Snapshot runs. The defaults are 0.9 s and 3 s.
	MaxPause time.Duration
	// Progress, if set, is called as bytes are written, by one goroutine at a time.
	Progress func(Progress)
}

// Run copies home, all shards and the SQL stores as of one moment into dir, which must be new or empty. The shop keeps
// running. If it fails, it removes what it has written.
func Run(ctx context.Context, file *config.File, dir string, opts Options) (m Manifest, err error) {
	if opts.MaxPause < 0 {
		return m, refuse("the longest pause must be positive")
	}
	if opts.MaxPause > 0 && opts.Snapshot == nil && file.Driver != "mysql" {
		return m, refuse("on SQLite the pause lasts until the files are copied; leave out --max-pause")
	}
	if file.Driver == "mysql" && opts.Snapshot == nil {
		if err := findProgram("mysqldump"); err != nil {
			return m, err
		}
	}
	out, err := createFolder(dir)
	if err != nil {
		return m, err
	}
	r := &run{Options: opts, out: out, manifest: Manifest{Driver: file.Driver}}
	if r.cluster, err = openSound(ctx, file); err == nil {
		defer r.close()
		err = r.copyAll(ctx)
	}
	if err == nil {
		err = out.finish(&r.manifest)
	}
	if err != nil {
		out.removeFrom(0)
		return m, cmp.Or(interrupted(ctx), err)
	}
	return r.manifest, nil
}

// run is the state of one backup.
type run struct {
	*cluster
	Options
	out      *folder
	manifest Manifest
	// logs is nil if the backup cannot be replayed onto. overlaps counts the moments that were given up for that.
	logs     []binaryLog
	overlaps int
}

func (r *run) copyAll(ctx context.Context) (err error) {
	for _, db := range r.databases {
		r.manifest.Databases = append(r.manifest.Databases, Database{Names: db.names, Contents: Contents{Schema: db.page.Database}})
	}
	try := r.copyFiles
	if r.Snapshot != nil {
		try = r.snapshot
	} else if r.dialect.Networked {
		try = r.dump
		if r.logs, r.manifest.NoReplay, err = r.binaryLogs(ctx); err != nil {
			return err
		}
		for _, db := range r.databases {
			if err := checkSeesAll(ctx, db); err != nil {
				return db.wrap(err)
			}
			conn, err := db.pool.Conn(ctx)
			if err != nil {
				return db.wrap(err)
			}
			defer pool.Discard(conn)
			if got, err := (catalog.DB{Conn: conn}).LockForBackup(ctx); !got {
				return db.wrap(cmp.Or(err, refuse("another backup is running there; wait for it")))
			}
		}
	}
	before := len(r.out.created)
	err = r.retryPause(ctx, func() error {
		r.out.removeFrom(before)
		return try(ctx)
	})
	if errors.Is(err, errTooShort) {
		return fmt.Errorf("%w; on a slow machine, raise --max-pause", err)
	}
	return err
}

// atOneMoment runs a pause, and notes it in the manifest.
func (r *run) atOneMoment(ctx context.Context, p pause) error {
	during := p.during
	p.during = func(ctx context.Context) error { return inOrder(ctx, r.noteBeats, during) }
	took, err := r.pause(ctx, p)
	r.manifest.Time, r.manifest.PausedMilli = time.Now().UTC().Truncate(time.Millisecond), took.Milliseconds()
	return err
}

// noteBeats notes what a replay will know the restored databases by.
func (r *run) noteBeats(ctx context.Context) error {
	if !r.dialect.Networked {
		return nil
	}
	return each(ctx, r.databases, func(ctx context.Context, i int, db *database) (err error) {
		r.manifest.Databases[i].Beat, err = db.beat(ctx)
		return err
	})
}

func (r *run) snapshot(ctx context.Context) error {
	limit := cmp.Or(r.MaxPause, snapshotPause)
	return r.atOneMoment(ctx, pause{limit: limit, during: func(ctx context.Context) error {
		switch err := r.Snapshot(ctx); {
		case ctx.Err() != nil:
			return fmt.Errorf("backup: the snapshots took longer than the pause of %v, so they may not fit together; "+
				"delete them, and only start them in the command, or raise --max-pause", limit)
		case err != nil:
			return fmt.Errorf("backup: the snapshot command has failed: %w", err)
		}
		return nil
	}})
}

var unusual = regexp.MustCompile(`[^\w-]`)

// createFile creates the file of the database with that index.
func (r *run) createFile(i int, extension string) (*os.File, error) {
	stored := &r.manifest.Databases[i]
	stored.File = fmt.Sprintf("%d-%s%s", i, unusual.ReplaceAllString(stored.Names[0], "_"), extension)
	return r.out.create(stored.File)
}

// seal brings a finished file to the disk, and notes its checksum.
func (r *run) seal(i int) (err error) {
	stored := &r.manifest.Databases[i]
	path := filepath.Join(r.out.path, stored.File)
	if err = syncPath(path); err == nil {
		stored.Bytes, stored.SHA256, err = digest(path, io.Discard)
	}
	return err
}

// copyFiles is the backup of SQLite.
func (r *run) copyFiles(ctx context.Context) error {
	paths := make([]string, len(r.databases))
	for i := range r.databases {
		file, err := r.createFile(i, ".db")
		if err != nil {
			return err
		}
		paths[i], err = filepath.Abs(file.Name())
		if err = cmp.Or(err, file.Close()); err != nil {
			return err
		}
	}
	err := r.atOneMoment(ctx, pause{limit: math.MaxInt64, during: func(ctx context.Context) error {
		return each(ctx, r.databases, func(ctx context.Context, i int, db *database) error {
			_, err := db.pool.ExecContext(ctx, "VACUUM INTO ?", paths[i])
			return err
		})
	}})
	if err != nil {
		return err
	}
	return each(ctx, r.databases, func(ctx context.Context, i int, db *database) error {
		return cmp.Or(markAsCopy(ctx, db, paths[i]), r.seal(i))
	})
}

// makeStoreSkip gives a store's tables a false age, which it takes for a restore. It needs a prefix for the table's name.
const makeStoreSkip = "REPLACE INTO %sshardgene_records (name, value) VALUES ('created', '1')"

// markAsCopy makes a store in the copy skip ahead once it is used. On MySQL the age of its tables does that.
func markAsCopy(ctx context.Context, db *database, path string) error {
	conn, err := db.pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer pool.Discard(conn)
	if _, err = conn.ExecContext(ctx, "ATTACH ? AS copy", path); err == nil {
		err = execAll(ctx, conn, fmt.Sprintf(makeStoreSkip, "copy."))
	}
	if dialect.NoSuchTable(err) {
		return nil
	}
	return err
}
