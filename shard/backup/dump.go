package backup

import (
	"cmp"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// dump is the mysqldump of one database.
type dump struct {
	*client
	file *os.File
	// done is closed once err is set.
	done chan struct{}
	err  error
}

// dump starts a mysqldump for each database, lets all take their snapshots in one pause, and waits for them.
func (r *run) dump(ctx context.Context) error {
	before, size, err := r.definitions(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	var dumps []*dump
	defer func() {
		cancel()
		for _, d := range dumps {
			<-d.done
		}
	}()
	progress := &meter{ctx: ctx, report: r.Progress, Progress: Progress{Total: size}}
	for i, db := range r.databases {
		d, err := r.startDump(ctx, i, progress)
		if err != nil {
			return db.wrap(err)
		}
		dumps = append(dumps, d)
	}
	err = r.atOneMoment(ctx, usualPause, func(ctx context.Context) error {
		return each(ctx, r.databases, func(ctx context.Context, i int, _ *database) error { return dumps[i].takeSnapshot(ctx) })
	})
	if err != nil {
		return err
	}
	err = each(ctx, r.databases, func(ctx context.Context, i int, _ *database) error {
		select {
		case <-dumps[i].done:
			return cmp.Or(dumps[i].err, r.seal(i))
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	// A dump reads rows as of its snapshot, but definitions as they are when it gets to them.
	after, _, readErr := r.definitions(ctx)
	if readErr == nil && !slices.Equal(before, after) {
		return errChanged
	}
	return cmp.Or(err, readErr)
}

var errChanged = fmt.Errorf("%w: a table or a trigger was changed during the dump", errBusy)

// definitions returns a line for each column and trigger, and the rough size of all rows.
func (r *run) definitions(ctx context.Context) (lines []string, size int64, err error) {
	const here = " WHERE table_schema = DATABASE()"
	for _, db := range r.databases {
		own, err := texts(ctx, db.pool, "SELECT CONCAT_WS(' ', table_name, column_name, column_type) FROM information_schema.columns"+here+
			" UNION ALL SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = DATABASE() ORDER BY 1")
		var bytes int64
		var unsafe string
		if err == nil {
			err = dialect.One(ctx, db.pool, "SELECT COALESCE(SUM(data_length), 0), "+
				"COALESCE(MAX(IF(engine NOT IN ('InnoDB', 'MEMORY'), table_name, '')), '') FROM information_schema.tables"+here, &bytes, &unsafe)
		}
		if err == nil && unsafe != "" {
			err = refuse("the table %q is not InnoDB, so it cannot be dumped as of one moment; convert it", unsafe)
		}
		if err != nil {
			return nil, 0, db.wrap(err)
		}
		lines, size = append(append(lines, db.names[0]), own...), size+bytes
	}
	return lines, size, nil
}

func (r *run) startDump(ctx context.Context, i int, progress io.Writer) (d *dump, err error) {
	d = &dump{done: make(chan struct{})}
	// With GTIDs in it, the dump would take a global lock, and its restore would not reach the replicas.
	d.client, err = newClient(ctx, r.databases[i], "mysqldump", "--verbose", "--single-transaction", "--routines", "--events", "--hex-blob",
		"--no-tablespaces", "--loose-set-gtid-purged=OFF", "--loose-column-statistics=0")
	if err == nil {
		d.file, err = r.createFile(i, ".sql.gz")
	}
	if err != nil {
		return nil, err
	}
	zipped, _ := gzip.NewWriterLevel(d.file, gzip.BestSpeed) // the level is valid
	d.Stdout = io.MultiWriter(zipped, progress)
	if err := d.start(); err != nil {
		return nil, cmp.Or(err, d.file.Close())
	}
	go func() {
		defer close(d.done)
		ended := d.wait()
		// A full disk also ends the program, which would only report its broken pipe.
		if err := cmp.Or(zipped.Close(), d.file.Close()); err != nil {
			ended = fmt.Errorf("%w; make room, or name a folder on another disk", err)
		}
		d.err = ended
	}()
	return d, nil
}

// takeSnapshot lets the program connect, and returns once its transaction has begun.
func (d *dump) takeSnapshot(ctx context.Context) error {
	d.connect()
	select {
	case <-d.remarks.inSnapshot:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%w: mysqldump has not begun within the pause of %v", errBusy, usualPause)
	case <-d.done:
	}
	select {
	case <-d.remarks.inSnapshot:
		return nil
	default:
		return cmp.Or(d.err, refuse("mysqldump does not tell when its transaction has begun; use MySQL's own"))
	}
}
