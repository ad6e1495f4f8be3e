package migration

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// A leftover is a journal entry which records that a shard still has the change of an abandoned statement. It
// holds the checksums of that statement, and of the table's definition before it. With those, the next
// statement on the table can be recognized as undoing the change, or as repeating it.

// leftoverPrefix plus the table's name is the script name in a leftover's key. No real script can have such a name.
const leftoverPrefix = "/abandoned/"

// If the table's definition cannot show the change, a leftover has one of these instead of the definition's checksum.
const (
	// unseen means that the user must say which shards the next such statement is for.
	unseen = ""
	// overtaken replaces unseen once the user has said that a later statement is for all shards. From then on, the
	// user is asked only if the abandoned statement itself comes again.
	overtaken = "-"
)

func (s *statement) leftoverOn(shard string) place {
	return place{script: leftoverPrefix + dialect.Fold(s.tableName()), shard: shard}
}

// Abandon gives up the script's statement that has reached only some shards, so that it may be changed or removed, and others can run.
//
// If the statement only added an index, the index is dropped. Any other change stays where it was made, and
// Progress reports it as [StateKept]. If the next statement on that table restores it on those shards, that
// statement is skipped on the others. If the table's definition cannot show that, as after an UPDATE, Apply
// asks.
func Abandon(ctx context.Context, file *config.File, opts Options, abandoned Script) error {
	return Migrator{file: file}.Abandon(ctx, opts, abandoned)
}

// Abandon is [Abandon] on the cluster.
func (m Migrator) Abandon(ctx context.Context, opts Options, abandoned Script) error {
	r, err := m.newRun(opts)
	if err != nil {
		return err
	}
	defer r.close()
	script := r.read(abandoned)
	if script.problem != nil {
		return script.problem
	}
	if err := r.begin(ctx); err != nil {
		return err
	}
	if err := r.journal.checkUnchanged(script); err != nil {
		return err
	}
	i := slices.IndexFunc(script.statements, r.journal.isOpen)
	if i < 0 {
		return refuse(script.Name, 0, "none of its statements has reached only some shards", "change or remove any that has not run, as you like")
	}
	s := script.statements[i]
	if err := r.checkShards(ctx, []*statement{s}); err != nil {
		return err
	}
	for _, target := range r.targets(s) {
		r.done++
		if err := r.abandonStep(ctx, s, target); err != nil {
			return fmt.Errorf("migration: %s on %s: %w", s.name(), target.Name, err)
		}
	}
	return nil
}

func (r *run) abandonStep(ctx context.Context, s *statement, target *topology.Shard) error {
	at := s.placeOn(target.Name)
	e, begun := r.journal.entries[at]
	if !begun {
		return nil
	}
	conn, err := r.connect(ctx, target.DB)
	if err != nil {
		return err
	}
	defer pool.Discard(conn)
	definition, _, err := r.prepare(ctx, conn, s, target)
	step, inverse := r.stepOf(s, target), r.inverseOf(s)
	switch {
	case err != nil:
	case checksumOf(definition) == e.before && !s.mayLeaveNoTrace():
	case inverse != nil:
		state := StatePending
		if step.SQL = inverse.on(r.dialect, target.Suffix, definition); !r.DryRun {
			_, err = conn.ExecContext(ctx, step.SQL)
			state = StateUndone
		}
		if err == nil {
			r.tell(step, state)
		}
	case !e.done && checksumOf(definition) == e.before && !r.inSkip(s.stepOn(target.Name)):
		if !r.inRedo(s.stepOn(target.Name)) {
			err = s.cannotTell(target.Name)
		}
	default:
		if s.mayLeaveNoTrace() {
			e.before = unseen
		}
		if r.tell(step, StateKept); s.table != nil {
			err = r.journal.put(ctx, s.leftoverOn(target.Name), e)
		}
	}
	if err != nil {
		return err
	}
	return r.journal.remove(ctx, at)
}

// inverseOf returns the statement that drops the one index that s adds, or nil. Dropping anything else could lose data.
func (r *run) inverseOf(s *statement) *statement {
	name := -1
	switch i := s.find("("); {
	case s.is(0, "CREATE") && s.isOnIndex() && !s.is(s.tableAt-3, "EXISTS"):
		name = s.tableAt - 2
	case !s.is(0, "ALTER") || !s.is(s.tableAt+1, "ADD") || len(s.clauses()) > 1 || i < 0:
	case s.is(s.tableAt+2, "CONSTRAINT") && s.is(s.tableAt+4, "UNIQUE", "("):
		name = s.tableAt + 3
	case i == s.tableAt+4 || i == s.tableAt+5:
		if s.isAny(i-2, "INDEX", "KEY", "UNIQUE") && !s.isAny(i-1, "INDEX", "KEY") && !s.is(i-3, "FOREIGN") {
			name = i - 1
		}
	}
	if name < 0 {
		return nil
	}
	undo := "DROP INDEX " + dialect.Quote(s.words[name].Name) + " ON " + dialect.Quote(s.tableName())
	return r.read(Script{Name: "undo", SQL: undo}).statements[0]
}

// leftovers splits the statement's targets into those that still have an abandoned change of its table, and the
// others. It deletes any leftover whose change was undone by hand.
func (r *run) leftovers(ctx context.Context, s *statement) (keeping, others []*topology.Shard, err error) {
	for _, target := range r.targets(s) {
		_, keeps := r.journal.entries[s.leftoverOn(target.Name)]
		if _, begun := r.journal.entries[s.placeOn(target.Name)]; keeps && !begun {
			if keeps, err = r.differs(ctx, s, target); err == nil && !keeps {
				err = r.journal.remove(ctx, s.leftoverOn(target.Name))
			}
			if err != nil {
				return nil, nil, err
			}
		}
		if keeps {
			keeping = append(keeping, target)
		} else {
			others = append(others, target)
		}
	}
	return keeping, others, nil
}

// checkTargetsAreClear asks for Skip or Redo if the table's definition cannot show whether the statement undoes
// an abandoned one, replaces it, or is unrelated.
func (r *run) checkTargetsAreClear(s *statement, keeping []*topology.Shard) error {
	var names []string
	for _, target := range keeping {
		left := r.journal.entries[s.leftoverOn(target.Name)]
		if (left.before == unseen && left.checksum != s.checksum()) || (left.before == overtaken && left.checksum == s.checksum()) {
			names = append(names, target.Name)
		}
	}
	if names == nil || r.inRedo(s.name()) || r.skipsAny(s) || !s.mayLeaveNoTrace() {
		return nil
	}
	return s.refuse(fmt.Sprintf("only %s had an abandoned change of its table, so which shards it is meant for cannot be told",
		strings.Join(names, ", ")),
		fmt.Sprintf("add --skip %s:SHARD for each shard that it is not for, or --redo %[1]s if it is for all", s.name()))
}

// settleLeftovers deletes the table's leftovers after a statement has reached all shards. It keeps an unseen or
// overtaken leftover that the statement has not dealt with.
func (r *run) settleLeftovers(ctx context.Context, s *statement) (err error) {
	for _, target := range r.targets(s) {
		at := s.leftoverOn(target.Name)
		switch left, exists := r.journal.entries[at]; {
		case err != nil || !exists:
		case (left.before != unseen && left.before != overtaken) || left.checksum == s.checksum() || (s.mayLeaveNoTrace() && r.skipsAny(s)):
			err = r.journal.remove(ctx, at)
		case s.mayLeaveNoTrace():
			left.before = overtaken
			err = r.journal.put(ctx, at, left)
		}
	}
	return err
}

// differs reports whether a shard's table differs from its definition before the abandoned change.
func (r *run) differs(ctx context.Context, s *statement, target *topology.Shard) (bool, error) {
	definition, err := r.definition(ctx, s, target)
	return checksumOf(definition) != r.journal.entries[s.leftoverOn(target.Name)].before, err
}

// hasUndone reports whether the statement has undone the abandoned change on all shards that had it.
func (r *run) hasUndone(ctx context.Context, s *statement, keeping []*topology.Shard) (bool, error) {
	for _, target := range keeping {
		if differs, err := r.differs(ctx, s, target); differs || err != nil {
			return false, err
		}
	}
	return len(keeping) > 0, nil
}
