// Package migration sets up the databases of a config file, and changes their schemas by scripts of SQL. It needs no models.
//
// A script is a file of statements as one database would run them. Each statement runs on every shard if its table is sharded,
// and otherwise at home. A step is one statement on one shard, or at home. The journal, a table at home, records each step.
//
// Three invariants:
//  1. All that is still to run is checked before any step runs.
//  2. A step is recorded in the journal before it runs, with a checksum of its table's definition. After a crash
//     that table shows whether it ran, since no other statement begins before this one has reached all shards.
//     If the definition cannot show that, the run stops and asks for Skip or Redo.
//  3. A step runs under its shard's lock, so never during a move, nor while an earlier try is still running on the server.
package migration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/tool"
)

// ErrRefused reports a script that cannot be run, or not yet. The message gives the cause and the remedy.
var ErrRefused = errors.New("migration: refused")

// SetUp creates any missing tables of the stores and of the plugin, such as the catalog. It changes none of the
// application's tables.
func SetUp(ctx context.Context, file *config.File) error {
	stores, err := file.OpenStores()
	if err != nil {
		return err
	}
	if err := errors.Join(stores.Migrate(ctx), stores.Close()); err != nil {
		return err
	}
	c, err := tool.Open(file, tool.Options{Create: true})
	if err != nil {
		return err
	}
	home := c.Topology.Home.SQL
	if err = dialect.WithRemedy(home.PingContext(ctx)); err != nil {
		err = fmt.Errorf("migration: home: %w", err)
	} else if err = c.Start(); err == nil {
		err = c.Public.MigrateCatalog(ctx)
	}
	if err == nil && stores.Leases == nil {
		// Machine ids are then leased from home, or from a shard if home cannot be a store.
		if err = c.NewStore(home).Migrate(ctx); errors.Is(err, orderno.ErrSetup) {
			err = nil
		}
	}
	return errors.Join(err, c.Close())
}

// Migrator runs scripts on a cluster. Its methods work like the package's functions of the same names.
type Migrator struct {
	// One of the two is set.
	file    *config.File
	cluster *shard.Cluster
}

// Of returns the migrator of a cluster that was passed to db.Use, even if that failed. Instead of [SetUp], call
// the cluster's MigrateCatalog.
func Of(cluster *shard.Cluster) Migrator { return Migrator{cluster: cluster} }

// Script is a file of SQL.
type Script struct {
	// Name identifies the script in the journal, and must be unique. A number at its start, or after a V, is its
	// version.
	Name string
	SQL  string
}

// State is the status of a step.
type State string

// The states.
const (
	// StatePending is a step that a dry run would have run.
	StatePending State = "pending"
	// StateRunning is followed by StateApplied, or by an error.
	StateRunning State = "running"
	StateApplied State = "applied"
	// StateAppliedBefore is a step that an earlier run has applied.
	StateAppliedBefore State = "applied before"
	// StateSkipped is a step named in Options.Skip, or one on a shard that owns no gene and lacks the table. A
	// move will copy the table there.
	StateSkipped State = "skipped"
	// StateAppliedByTool is a whole script that goose, golang-migrate, dbmate, Flyway or Prisma has applied.
	StateAppliedByTool State = "applied by its own tool"
	// StateLeftOut is a file that [ApplyFolder] ignores.
	StateLeftOut State = "left out, since it has no version"
	// StateUndone and StateKept are the results of [Abandon].
	StateUndone State = "undone"
	StateKept   State = "kept"
)

// Step is one statement on one shard, or at home. In a report on a whole script, only Script and State are set.
type Step struct {
	Script string `json:"script"`
	Line   int    `json:"line"`
	// Shard is a shard's name, or shard.Home. SQL is the statement with that shard's table suffix.
	Shard string `json:"shard"`
	SQL   string `json:"sql"`
	State State  `json:"state"`
	// Number counts from 1 to Total, over the steps of the statements that had not reached all shards before this run.
	Number int `json:"number"`
	Total  int `json:"total"`
}

// Options tune [Apply].
type Options struct {
	// DryRun checks the scripts and reports the steps, but writes nothing.
	DryRun bool
	// Skip names steps that were done by other means, as "007_add_note.sql:1:db1": the script, the line, and
	// the shard or shard.Home. They are recorded without being run. "007_add_note.sql:1" is a statement on
	// all shards, and "007_add_note.sql" a whole script.
	Skip []string
	// Redo answers a run that has stopped to ask. It names steps that did not happen, or scripts and statements that are to run.
	Redo []string
	// Progress, if set, is called for each step.
	Progress func(Step)
}

// Apply runs the steps that have not run yet: the scripts in the order of their versions, statement by
// statement, and each on one shard after another. It ignores down migrations, whether they are files or parts
// of a file. It stops at the first failure. Run it again to resume; a statement that has reached no shard may
// be corrected first.
func Apply(ctx context.Context, file *config.File, opts Options, scripts ...Script) error {
	return Migrator{file: file}.Apply(ctx, opts, scripts...)
}

// Apply is [Apply] on the cluster.
func (m Migrator) Apply(ctx context.Context, opts Options, scripts ...Script) error {
	return m.apply(ctx, opts, scripts, false)
}

// apply runs the scripts. complete is true if they are all of the application's scripts, as in a folder.
func (m Migrator) apply(ctx context.Context, opts Options, given []Script, complete bool) error {
	r, err := m.newRun(opts)
	if err != nil {
		return err
	}
	defer r.close()
	scripts, err := r.readAll(given)
	if err == nil {
		err = r.checkNames(scripts)
	}
	if err != nil {
		return err
	}
	if err := r.begin(ctx); err != nil {
		_, problem := r.unfinished(scripts) // without the journal, every statement counts as unfinished
		return errors.Join(problem, err)
	}
	err = r.findWhatRan(ctx, scripts, complete)
	var statements []*statement
	if err == nil {
		statements, err = r.unfinished(scripts)
	}
	if err == nil {
		err = cmp.Or(r.checkJournalIsWhole(statements), r.checkShards(ctx, statements))
	}
	for i := 0; i < len(statements) && err == nil; i++ {
		err = errors.Join(r.checkIsNew(ctx, statements[i], statements[:i]), r.checkIsAtHome(ctx, statements[i]))
	}
	if err == nil {
		defer r.noteChange(ctx)
	}
	for i := 0; i < len(scripts) && err == nil; i++ {
		err = r.applyScript(ctx, scripts[i])
	}
	return err
}

// findWhatRan brings the journal up to date with renamed and changed scripts, and reads other tools' histories.
func (r *run) findWhatRan(ctx context.Context, scripts []*script, complete bool) error {
	if err := r.readHistories(ctx, scripts); err != nil {
		return err
	}
	if err := r.followRenames(ctx, scripts, complete); err != nil {
		return err
	}
	for _, s := range scripts {
		skipped := r.journal.entries[s.skipped()]
		if skipped.done && s.statements != nil && skipped.checksum != checksumOf(s.SQL) && !r.isAnswered(s) {
			return refuse(s.Name, 0, "it has changed since it was skipped", fmt.Sprintf("add --skip %s again, or --redo %[1]s to run it", s.Name))
		}
		if r.runsAnew(s) || (skipped.done && r.isAnswered(s)) {
			if err := r.journal.forget(ctx, s.Name); err != nil {
				return err
			}
		}
	}
	if err := r.checkToolReachedAll(ctx, scripts); err != nil || !complete {
		return err
	}
	return r.checkInOrder(scripts)
}

// runsAnew reports whether a repeatable script must run again from its start: it has changed, or it stopped
// between two statements.
func (r *run) runsAnew(s *script) bool {
	if !isRepeatable(s.Name) || s.problem != nil || r.journal.hasOpen(s.Name) {
		return false
	}
	return r.journal.checkUnchanged(s) != nil || slices.ContainsFunc(s.statements, func(own *statement) bool { return !r.journal.isDone(own) })
}

// passesOver reports whether a whole script is skipped, or was applied by another tool.
func (r *run) passesOver(s *script) bool {
	return s.appliedBy != "" || r.inSkip(s.Name) || r.journal.entries[s.skipped()].done
}

// unfinished returns the statements that have not reached all shards, or the first reason why they cannot run.
func (r *run) unfinished(scripts []*script) (left []*statement, err error) {
	for _, script := range scripts {
		if r.passesOver(script) {
			if i := slices.IndexFunc(script.statements, r.journal.isOpen); i >= 0 {
				return nil, script.statements[i].refuse("it has reached only some shards, so its script cannot be skipped whole",
					"skip its steps, or use --abandon")
			}
			continue
		}
		if err := cmp.Or(script.problem, r.journal.checkUnchanged(script)); err != nil {
			return nil, err
		}
		for _, s := range slices.DeleteFunc(slices.Clone(script.statements), r.journal.isDone) {
			if s.problem != nil && !r.inSkip(s.name()) {
				return nil, fmt.Errorf("%w; or add --skip %s", s.problem, s.name())
			}
			if err := r.checkKeepsRows(script, s); err != nil {
				return nil, err
			}
			left = append(left, s)
		}
	}
	if len(left) > 0 {
		err = r.journal.checkNoneOpen(left[0])
	}
	return left, err
}

func (r *run) applyScript(ctx context.Context, script *script) (err error) {
	switch {
	case r.journal.entries[script.skipped()].done:
		return nil
	case script.appliedBy != "":
		r.tell(Step{Script: script.Name}, StateAppliedByTool)
		return r.journal.passOver(ctx, script) // so that the tool's table may be dropped
	case r.passesOver(script):
		r.tell(Step{Script: script.Name}, StateSkipped)
		return r.journal.passOver(ctx, script)
	}
	for _, s := range script.statements {
		if err == nil && !r.journal.isDone(s) {
			err = r.apply(ctx, s)
		}
	}
	return err
}
