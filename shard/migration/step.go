package migration

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// stepOn returns the step's name, as in Options.Skip.
func (s *statement) stepOn(shard string) string { return s.name() + ":" + shard }

// inSkip and inRedo report whether that option names a script, a statement or a step.
func (r *run) inSkip(name string) bool { return slices.Contains(r.Skip, name) }
func (r *run) inRedo(name string) bool { return slices.Contains(r.Redo, name) }

// skips reports whether Options.Skip names the step, or its whole statement.
func (r *run) skips(s *statement, shard string) bool {
	return r.inSkip(s.stepOn(shard)) || r.inSkip(s.name())
}

func (r *run) skipsAny(s *statement) bool {
	return slices.ContainsFunc(r.targets(s), func(t *topology.Shard) bool { return r.skips(s, t.Name) })
}

func (s *statement) name() string { return fmt.Sprintf("%s:%d", s.script, s.line) }

// checkNames refuses an entry of Skip or Redo that does not name exactly one script, statement or step.
func (r *run) checkNames(scripts []*script) error {
	named := map[string]int{}
	for _, script := range scripts {
		named[script.Name]++
		for _, s := range script.statements {
			named[s.name()]++
			for _, target := range r.targets(s) {
				named[s.stepOn(target.Name)]++
			}
		}
	}
	for _, name := range slices.Concat(r.Skip, r.Redo) {
		if named[name] != 1 {
			return refuse(fmt.Sprintf("%.260q", name), 0, fmt.Sprintf("it names %d steps", named[name]),
				"write it as FILE, FILE:LINE or FILE:LINE:SHARD, and give each statement a line of its own")
		}
	}
	return nil
}

// apply runs a statement on all its targets. Shards that have an abandoned change come first: if the statement
// just undoes that change, the others skip it.
func (r *run) apply(ctx context.Context, s *statement) error {
	keeping, others, err := r.leftovers(ctx, s)
	if err == nil {
		err = r.checkTargetsAreClear(s, keeping)
	}
	if err == nil && s.table != nil && r.dialect.StopsClock {
		r.moment, err = r.dialect.Now(ctx, r.held)
	}
	if err != nil {
		return err
	}
	needless := false
	for i, target := range slices.Concat(keeping, others) {
		r.done++
		if i == len(keeping) {
			needless, err = r.hasUndone(ctx, s, keeping)
		}
		if err == nil {
			err = r.step(ctx, s, target, needless)
		}
		if err != nil {
			return fmt.Errorf("migration: %s on %s: %w", s.name(), target.Name, err)
		}
	}
	if err := r.settleLeftovers(ctx, s); err != nil {
		return err
	}
	return r.journal.put(ctx, s.placeOn(everyShard), entry{checksum: s.checksum(), done: true})
}

func (r *run) stepOf(s *statement, target *topology.Shard) Step {
	return Step{Script: s.script, Line: s.line, Shard: target.Name, SQL: s.on(r.dialect, target.Suffix, ""), Number: r.done, Total: r.total}
}

func checksumOf(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func (s *statement) cannotTell(shard string) error {
	return fmt.Errorf("%w: a run has died during this step, and the table's definition does not show whether it happened; "+
		"look at the rows there, and add --skip %s if it did, or --redo %[2]s if it did not", ErrRefused, s.stepOn(shard))
}

func (r *run) step(ctx context.Context, s *statement, target *topology.Shard, needless bool) error {
	at := s.placeOn(target.Name)
	earlier, begun := r.journal.entries[at]
	step := r.stepOf(s, target)
	if earlier.done {
		r.tell(step, StateAppliedBefore)
		return nil
	}
	conn, err := r.connect(ctx, target.DB)
	if err != nil {
		return err
	}
	defer pool.Discard(conn)
	definition, idle, err := r.prepare(ctx, conn, s, target)
	if err != nil {
		return err
	}
	step.SQL = s.on(r.dialect, target.Suffix, definition)
	e, state := entry{checksum: s.checksum(), before: checksumOf(definition)}, StateApplied
	switch left := r.journal.entries[s.leftoverOn(target.Name)]; {
	case needless || r.skips(s, target.Name):
		state = StateSkipped
	case left.checksum == e.checksum && left.before != overtaken:
		state, e.before = StateAppliedBefore, left.before
	case begun && earlier.before != e.before && !s.traceless:
		state, e.before = StateAppliedBefore, earlier.before // an earlier run sent it, and then died
	case begun && s.mayLeaveNoTrace() && !r.inRedo(s.stepOn(target.Name)):
		return s.cannotTell(target.Name)
	case idle && definition == "":
		state = StateSkipped
	case r.DryRun:
		state = StatePending
	default:
		if err := r.send(ctx, conn, s, step, e); err != nil {
			return err
		}
	}
	e.done = true
	if err := r.journal.put(ctx, at, e); err != nil {
		return err
	}
	r.tell(step, state)
	return nil
}

// prepare takes the shard's lock and applies the script's settings. It returns the table's definition; idle is
// true if the shard owns no gene.
func (r *run) prepare(ctx context.Context, conn *sql.Conn, s *statement, target *topology.Shard) (definition string, idle bool, err error) {
	if err := r.lock(ctx, conn, target.Name); err != nil {
		return "", false, err
	}
	if s.table != nil {
		ownership, err := r.ownership(ctx, conn, target)
		if err != nil {
			return "", false, err
		}
		idle = r.setUp && ownership.Owned.Len() == 0
	}
	if s.tableAt >= 0 {
		definition, err = r.dialect.Definition(ctx, conn, s.tableName()+target.Suffix)
	}
	if err != nil || r.DryRun {
		return definition, idle, err
	}
	settings := r.dialect.BeforeDDL
	if s.table != nil && r.moment != (dialect.Moment{}) {
		settings = append(slices.Clip(settings), r.moment.StopClock()) // the connection ends with the step
	}
	if settings = slices.Concat(settings, s.settings); r.dialect.Networked && s.settings != nil {
		settings = append(settings, "SET autocommit = 1") // a script's own COMMIT is not sent
	}
	for _, setting := range settings {
		if _, err := conn.ExecContext(ctx, setting); err != nil {
			return "", false, fmt.Errorf("%.60q: %w", setting, err)
		}
	}
	return definition, idle, nil
}

func (r *run) send(ctx context.Context, conn *sql.Conn, s *statement, step Step, begun entry) error {
	at := s.placeOn(step.Shard)
	if err := r.journal.put(ctx, at, begun); err != nil {
		return err
	}
	r.tell(step, StateRunning)
	_, err := conn.ExecContext(ctx, step.SQL)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil || dialect.Unreachable(err):
		return fmt.Errorf("%w; the server may still finish it, which the next run will find out", err)
	case dialect.Contended(err):
		err = fmt.Errorf("%w; a long transaction uses the table, so run this again when that has ended", err)
	default:
		err = fmt.Errorf("%w; remove the cause and run this again, or if the change was made there by other means, add --skip %s",
			err, s.stepOn(step.Shard))
		if slices.ContainsFunc(r.targets(s), func(t *topology.Shard) bool { return r.journal.entries[s.placeOn(t.Name)].done }) {
			err = fmt.Errorf("%w; to give it up on the shards that it has reached, run migrate --abandon with its file", err)
		}
	}
	return errors.Join(err, r.journal.remove(ctx, at))
}

func (r *run) tell(step Step, state State) {
	if step.State = state; r.Progress != nil {
		r.Progress(step)
	}
}
