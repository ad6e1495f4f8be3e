package backup

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// RestoreOptions tune [Restore].
type RestoreOptions struct {
	// Only, unless empty, restores just the databases of these shards, of "home", or of stores such as "store 0". Such a
	// database refuses to serve until its loss is accepted.
	Only []string
	// Overwrite deletes all that is in the databases first. Otherwise they must be empty.
	Overwrite bool
	// Progress, if set, is called as bytes are checked and loaded, by one goroutine at a time.
	Progress func(Progress)
}

// Restore loads a backup into the config's databases. It changes nothing until it has checked every file, and that the databases
// are empty. Run it again after a failure: MySQL databases that it has begun count as empty. It returns
// the manifest, cut down to what it has restored.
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
	var backedUp []string
	for _, stored := range m.Databases {
		backedUp = append(backedUp, stored.Names...)
	}
	if i := slices.IndexFunc(opts.Only, func(name string) bool { return !slices.Contains(backedUp, name) }); i >= 0 {
		return m, refuse("the backup has no database %.80q; see the names in its %s", opts.Only[i], manifestName)
	}
	copies := slices.DeleteFunc(slices.Clone(m.Databases), func(d Database) bool { return !slices.ContainsFunc(d.Names, opts.names) })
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
	if err := r.findTargets(backedUp); err != nil {
		return m, err
	}
	if err := cmp.Or(r.checkEmpty(ctx), r.checkMentions(m)); err != nil {
		return m, err
	}
	load := r.loadFiles
	if r.dialect.Networked {
		load = r.loadDumps
		if err := each(ctx, r.targets, func(ctx context.Context, i int, db *database) error { return copies[i].checkFits(ctx, db) }); err != nil {
			return m, err
		}
	}
	if err := load(ctx); err != nil {
		return m, fmt.Errorf("%w; the databases stay unusable until this has been run again", cmp.Or(interrupted(ctx), err))
	}
	m.Databases = copies
	return m, nil
}

func (o RestoreOptions) names(name string) bool {
	return len(o.Only) == 0 || slices.Contains(o.Only, name)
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

func (r *restore) findTargets(backedUp []string) error {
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
	return nil
}

// checkEmpty refuses to delete what the caller has not asked to.
func (r *restore) checkEmpty(ctx context.Context) error {
	for _, db := range r.databases {
		isTarget := slices.Contains(r.targets, db)
		unnamed := slices.DeleteFunc(slices.Clone(db.names), r.names)
		if (isTarget && (db.page.Loading || (r.Overwrite && len(unnamed) == 0))) || (!isTarget && (len(r.Only) > 0 || db.own == nil)) {
			continue
		}
		switch objects, err := r.objectsIn(ctx, db); {
		case err != nil:
			return db.wrap(err)
		case len(objects) == 0:
		case !isTarget:
			return refuse("%q is not in the backup, and has tables that would not fit it; empty it, or take it out of the config", db.names[0])
		case r.Overwrite:
			return refuse("%q would be overwritten too, being in the same database; add them to --only", strings.Join(unnamed, ","))
		default:
			return refuse("the database of %q is not empty: it has %s; use empty databases, or add --overwrite to delete all that is in them",
				db.names[0], objects[0])
		}
	}
	return nil
}

// objectsIn lists all that a dump could hold, each as DROP names it. It leaves out the restore's own.
func (r *restore) objectsIn(ctx context.Context, db *database) (objects []string, err error) {
	if !r.dialect.Networked {
		if info, err := os.Stat(db.page.Identity); err == nil && info.Size() > 0 {
			objects = append(objects, "the file "+db.page.Identity)
		}
		return objects, nil
	}
	var kind, name string
	err = dialect.Each(ctx, db.pool, "SELECT 'EVENT', event_name FROM information_schema.events WHERE event_schema = DATABASE() "+
		"UNION ALL SELECT routine_type, routine_name FROM information_schema.routines WHERE routine_schema = DATABASE() "+
		"UNION ALL SELECT IF(table_type = 'VIEW', 'VIEW', 'TABLE'), table_name FROM information_schema.tables WHERE table_schema = DATABASE()"+
		dialect.NoLimit, nil, []any{&kind, &name}, func() error {
		if name != history.LoadingName && !strings.HasPrefix(name, trialName) {
			objects = append(objects, kind+" "+dialect.Quote(name))
		}
		return nil
	})
	return objects, err
}

// checkMentions refuses a clone whose triggers or views would still reach the original's databases.
func (r *restore) checkMentions(m Manifest) error {
	for _, stored := range r.copies {
		for _, named := range m.Databases {
			renamed := func(db *database) bool {
				return slices.Contains(db.names, named.Names[0]) && db.page.Database != named.Schema
			}
			if slices.Contains(stored.Mentions, named.Schema) && slices.ContainsFunc(r.databases, renamed) {
				return refuse("a view, trigger, routine or key of %q names the database %q, and would still use that one; "+
					"restore on another server under the same names", stored.Names[0], named.Schema)
			}
		}
	}
	return nil
}
