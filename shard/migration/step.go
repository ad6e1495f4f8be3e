package migration

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// stepOn is how Options.Skip names a step.
func (s *statement) stepOn(shard string) string {
	return fmt.Sprintf("%s:%d:%s", s.script, s.line, shard)
}

// checkSkips refuses a name that is not that of exactly one step.
func (r *run) checkSkips(statements []*statement) error {
	for _, name := range r.Skip {
		steps := 0
		for _, s := range statements {
			if slices.ContainsFunc(r.targets(s), func(t config.Shard) bool { return s.stepOn(t.Name) == name }) {
				steps++
			}
		}
		if steps != 1 {
			return refuse(fmt.Sprintf("%.260q", name), 0, fmt.Sprintf("it names %d steps to skip", steps), "write it as FILE:LINE:SHARD, and give each statement a line of its own")
		}
	}
	return nil
}

// apply takes a statement to all its targets.
func (r *run) apply(ctx context.Context, s *statement) error {
	for _, target := range r.targets(s) {
		r.done++
		if err := r.step(ctx, s, target); err != nil {
			return fmt.Errorf("migration: %s:%d on %s: %w", s.script, s.line, target.Name, err)
		}
	}
	return r.journal.put(ctx, s.placeOn(everyShard), entry{checksum: s.checksum(), done: true})
}

func (r *run) step(ctx context.Context, s *statement, target config.Shard) error {
	at := s.placeOn(target.Name)
	earlier, begun := r.journal.entries[at]
	step := Step{Script: s.script, Line: s.line, Shard: target.Name, SQL: s.on(r.dialect, target.Suffix, ""), Number: r.done, Total: r.total}
	if earlier.done {
		r.tell(step, StateAppliedBefore)
		return nil
	}
	conn, err := r.connect(ctx, target.DSN)
	if err != nil {
		return err
	}
	defer drop(conn)
	definition, idle, err := r.prepare(ctx, conn, s, target)
	if err != nil {
		return err
	}
	step.SQL = s.on(r.dialect, target.Suffix, definition)
	e, state := entry{checksum: s.checksum(), before: fmt.Sprintf("%x", sha256.Sum256([]byte(definition)))}, StateApplied
	switch {
	case slices.Contains(r.Skip, s.stepOn(target.Name)):
		state = StateSkipped
	case begun && earlier.before != e.before:
		state = StateAppliedBefore // the run that began it has died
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

// prepare readies the connection. It returns the table's definition, and tells whether the shard owns no gene.
func (r *run) prepare(ctx context.Context, conn *sql.Conn, s *statement, target config.Shard) (definition string, idle bool, err error) {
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
	if definition, err = r.dialect.Definition(ctx, conn, s.words[s.tableAt].Name+target.Suffix); err != nil || r.DryRun {
		return definition, idle, err
	}
	for _, setting := range slices.Concat(r.dialect.BeforeDDL, s.settings) {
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
		err = fmt.Errorf("%w; remove the cause and run this again, or if the change was made there by other means, add --skip %s", err, s.stepOn(step.Shard))
	}
	return errors.Join(err, r.journal.remove(ctx, at))
}

func (r *run) tell(step Step, state State) {
	if step.State = state; r.Progress != nil {
		r.Progress(step)
	}
}
