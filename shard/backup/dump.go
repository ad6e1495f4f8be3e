package backup

import (
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// overlapTries is how many moments are tried for one that can be replayed onto. The backup then does without that.
const overlapTries = 12

var errChanged = fmt.Errorf("%w: a table or a trigger was changed during the dump", errBusy)

// dump is the mysqldump of one database.
type dump struct {
	*client
	// from and to are the positions around its snapshot.
	from, to Position
	// inDoubt is true if another program's branch was prepared on its server at from.
	inDoubt bool
	// done is closed once err is set.
	done chan struct{}
	err  error
}

// dump starts a mysqldump for each database, lets all take their snapshots in one pause, and waits for them.
func (r *run) dump(ctx context.Context) error {
	before, err := r.readDefinitions(ctx)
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
	progress := &meter{ctx: ctx, report: r.Progress}
	for i := range before {
		r.manifest.Databases[i].Contents, progress.Total = before[i].Contents, progress.Total+before[i].bytes
	}
	for i, db := range r.databases {
		d, err := r.startDump(ctx, i, before, progress)
		if err != nil {
			return db.wrap(err)
		}
		dumps = append(dumps, d)
	}
	if err := cmp.Or(r.takeSnapshots(ctx, dumps), ctx.Err()); err != nil {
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
	after, readErr := r.readDefinitions(ctx)
	same := slices.EqualFunc(before, after, func(a, b definitions) bool { return slices.Equal(a.lines, b.lines) })
	if (readErr == nil && !same) || (err != nil && strings.Contains(err.Error(), "Table definition has changed")) {
		return errChanged
	}
	return cmp.Or(err, readErr)
}

func (r *run) readDefinitions(ctx context.Context) ([]definitions, error) {
	all := make([]definitions, len(r.databases))
	return all, each(ctx, r.databases, func(ctx context.Context, i int, db *database) (err error) {
		all[i], err = readDefinitions(ctx, db)
		return err
	})
}

// takeSnapshots lets the dumps begin in a pause, and notes from where they can be replayed onto.
func (r *run) takeSnapshots(ctx context.Context, dumps []*dump) error {
	p := pause{limit: cmp.Or(r.MaxPause, usualPause), during: func(ctx context.Context) error {
		return each(ctx, r.databases, func(ctx context.Context, i int, _ *database) (err error) {
			if err = dumps[i].takeSnapshot(ctx); err == nil && r.logs != nil {
				dumps[i].to, err = r.logs[i].position(ctx)
			}
			return err
		})
	}}
	if r.logs != nil {
		p.settled = func(ctx context.Context) error {
			return each(ctx, r.databases, func(ctx context.Context, i int, _ *database) (err error) {
				dumps[i].from, dumps[i].inDoubt, err = r.logs[i].start(ctx)
				return err
			})
		}
	}
	if err := r.atOneMoment(ctx, p); err != nil {
		return err
	}
	r.manifest.ReplayFrom = nil
	for i, log := range r.logs {
		why, err := unsafeOverlap(ctx, r.databases[i], dumps[i])
		switch {
		case errors.Is(err, errNoReplay):
			r.doWithoutReplay(fmt.Sprintf("on %q %v", log.Database, err))
			return nil
		case err != nil:
			return r.databases[i].wrap(err)
		case why == "":
			r.manifest.ReplayFrom = append(r.manifest.ReplayFrom, dumps[i].from)
			continue
		}
		if r.overlaps++; r.overlaps < overlapTries {
			return fmt.Errorf("%w: %s", errAgain, why)
		}
		r.doWithoutReplay(fmt.Sprintf("at each of %d moments %s; back up at a quieter time, or with --snapshot", overlapTries, why))
		return nil
	}
	return nil
}

func (r *run) doWithoutReplay(why string) {
	r.logs, r.manifest.ReplayFrom, r.manifest.NoReplay = nil, nil, why
}

func (r *run) startDump(ctx context.Context, i int, all []definitions, progress io.Writer) (d *dump, err error) {
	// With GTIDs in it, the dump would take a global lock, and its restore would not reach the replicas.
	arguments := []string{"--verbose", "--single-transaction", "--routines", "--events", "--hex-blob",
		"--no-tablespaces", "--loose-set-gtid-purged=OFF", "--loose-column-statistics=0"}
	const noLimit = "18446744073709551615"
	var limited bool
	if err := dialect.One(ctx, r.databases[i].pool, "SELECT @@GLOBAL.sql_select_limit < "+noLimit+dialect.NoLimit, &limited); err != nil {
		return nil, err
	} else if limited { // a mysqldump that lacks this option fails, rather than leave rows out
		arguments = append(arguments, "--init-command=SET sql_select_limit = "+noLimit)
	}
	d = &dump{done: make(chan struct{})}
	if d.client, err = newClient(ctx, r.databases[i], "mysqldump", onDatabase(r.databases[i], arguments...)...); err != nil {
		return nil, err
	}
	file, err := r.createFile(i, ".sql.gz")
	if err != nil {
		return nil, err
	}
	output, err := d.StdoutPipe()
	if err == nil {
		err = d.start()
	}
	if err != nil {
		return nil, cmp.Or(err, file.Close())
	}
	go func() {
		defer close(d.done)
		zipped, _ := gzip.NewWriterLevel(file, gzip.BestSpeed) // the level is valid
		err := r.manifest.Databases[i].pass(io.MultiWriter(zipped, progress), output, all)
		_ = output.Close() // which ends the program after a failure
		d.err = d.wait()
		if err = cmp.Or(err, zipped.Close(), file.Close()); err != nil {
			d.err = fmt.Errorf("%w; make room, or name a folder on another disk", err)
		}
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
		return errTooShort
	case <-d.done:
	}
	select {
	case <-d.remarks.inSnapshot:
		return nil
	default:
		return cmp.Or(d.err, refuse("mysqldump does not tell when its transaction has begun; use MySQL's own"))
	}
}
