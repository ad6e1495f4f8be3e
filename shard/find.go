package shard

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// search is the state of a look-up of old numbers.
type search struct {
	*conn
	// lock is set if it serves a write or a lock, which goes by the latest rows and not by a snapshot.
	lock string
	// missing holds the numbers that are not yet found, and genes those of the others.
	missing map[string]bool
	genes   sqlplan.Genes
}

// find returns the genes of the rows that have these old numbers in the column.
// For a parent it goes by the parent's row, so that the children it has yet to get are covered.
func (c *conn) find(ctx context.Context, plan *sqlplan.Plan, column *sqlplan.Column, numbers []string) (sqlplan.Genes, error) {
	if column.Role == sqlplan.Parent && column.Origin != nil {
		return c.findIn(ctx, plan, numbers, column.Origin, column)
	}
	return c.findIn(ctx, plan, numbers, column)
}

// findIn looks for each number in the first of the columns that has it.
func (c *conn) findIn(ctx context.Context, plan *sqlplan.Plan, numbers []string, sources ...*sqlplan.Column) (sqlplan.Genes, error) {
	s := &search{conn: c, missing: map[string]bool{}}
	// As strong as the statement's own, since two that both had to strengthen theirs would deadlock.
	if plan.Kind == sqlplan.Write || plan.LocksExclusively {
		s.lock = " FOR UPDATE"
	} else if plan.Locks {
		s.lock = " LOCK IN SHARE MODE"
	}
	for _, number := range numbers {
		s.missing[number] = true
	}
	for _, source := range sources {
		t := c.cluster.tableNamed(source.Table)
		for _, ask := range [...]func(context.Context, *table, *sqlplan.Column) error{s.recall, s.askApplication, s.askShards} {
			if len(s.missing) == 0 {
				return s.genes, nil
			}
			if err := ask(ctx, t, source); err != nil {
				return s.genes, err
			}
		}
	}
	return s.genes, nil
}

// note takes in a row that was found.
func (s *search) note(t *table, column *sqlplan.Column, number, key string) error {
	gene, err := s.cluster.cfg.Layout.StringKeyGene(key)
	if err != nil {
		return refuse(ErrNoShardKey, t.Name, fmt.Sprintf("a row with an old %s has no valid key", column.Name), "fill it in; shardgene doctor lists such rows")
	}
	s.genes.Add(gene)
	delete(s.missing, number)
	return nil
}

func (s *search) recall(_ context.Context, t *table, column *sqlplan.Column) error {
	if s.tx == nil || s.inTransaction {
		return nil
	}
	s.tx.mu.Lock()
	defer s.tx.mu.Unlock()
	for number := range s.missing {
		if gene, ok := s.tx.stored[oldNumber{t.Name, column.Name, number}]; ok {
			s.genes.Add(gene)
			delete(s.missing, number)
		}
	}
	return nil
}

func (s *search) askApplication(ctx context.Context, t *table, column *sqlplan.Column) error {
	findOld, h := s.cluster.cfg.FindOld, hintsOf(ctx)
	if findOld == nil || h.findingOld {
		return nil
	}
	numbers := slices.Sorted(maps.Keys(s.missing))
	// The statement's own hints are not meant for it.
	keys, err := findOld(context.WithValue(ctx, hintsKey{}, hints{findingOld: true}), t.Name, column.Name, slices.Clone(numbers))
	if err != nil {
		return fmt.Errorf("shard: table %q: Config.FindOld: %w", t.Name, err)
	}
	for _, number := range numbers {
		if key, ok := keys[number]; ok {
			if err := s.note(t, column, number, key); err != nil {
				return fmt.Errorf("shard: Config.FindOld returned %.40q: %w", key, err)
			}
		}
	}
	return nil
}

// keysSQL returns the query for the numbers and keys of the rows that have these numbers. It has no arguments if no row can.
func (t *table) keysSQL(column *sqlplan.Column, numbers []string) (query string, args []any) {
	for _, number := range numbers {
		if column.Text {
			args = append(args, number)
		} else if n, err := strconv.ParseInt(number, 10, 64); err == nil {
			args = append(args, n)
		} else if n, err := strconv.ParseUint(number, 10, 64); err == nil {
			args = append(args, n)
		}
	}
	name := dialect.Quote(column.Name)
	return fmt.Sprintf("SELECT %s, %s FROM %s WHERE %s IN (%s)", name, dialect.Quote(t.Carriers[0].Name), dialect.Quote(t.Name), name,
		strings.TrimPrefix(strings.Repeat(",?", len(args)), ",")), args
}

// readKeys runs a query of keysSQL. A key that is NULL comes back empty.
func readKeys(ctx context.Context, on dialect.Conn, query string, args []any) (found [][2]string, err error) {
	var number, key sql.NullString
	if err := dialect.Each(ctx, on, query, args, []any{&number, &key}, func() error {
		found = append(found, [2]string{number.String, key.String})
		return nil
	}); err != nil {
		return nil, err
	}
	return found, nil
}

// askShards needs every shard's answer, unless the column is unique and all numbers turn up.
func (s *search) askShards(ctx context.Context, t *table, column *sqlplan.Column) error {
	query, args := t.keysSQL(column, slices.Collect(maps.Keys(s.missing)))
	if len(args) == 0 || s.cluster.imaginary {
		return nil
	}
	for try := 0; ; try++ {
		r, began := route{plan: s.cluster.plan(query), args: args, scattered: true}, s.cluster.traceStart()
		found, err := s.askOwners(ctx, &r)
		s.cluster.observe(ctx, &r, began, err)
		for _, row := range found {
			if err := s.note(t, column, row[0], row[1]); err != nil {
				return err
			}
		}
		switch {
		case err == nil || (column.UniqueAlone && len(s.missing) == 0):
			return nil
		case !errors.Is(err, errStale):
			return err
		case try == maxReroutes || !s.relearn(ctx, &r):
			return moved(fmt.Sprintf("table %q: a gene moved while an old number was looked for", t.Name))
		}
	}
}

func (s *search) askOwners(ctx context.Context, r *route) ([][2]string, error) {
	var errs []error
	failed := map[string]bool{}
	for gene := range s.cluster.lastOwner {
		if len(failed) > 0 && failed[s.cluster.presumedOwner(gene)] {
			continue
		}
		if owner, w, err := s.owner(ctx, gene); err != nil {
			failed[s.cluster.presumedOwner(gene)], errs = true, append(errs, err)
		} else {
			r.add(gene, owner, w)
		}
	}
	found, failures := make([][][2]string, len(r.legs)), make([]error, len(r.legs))
	var group errgroup.Group
	group.SetLimit(s.cluster.cfg.MaxFanOut)
	for i := range r.legs {
		group.Go(func() error {
			found[i], failures[i] = s.askOwner(ctx, r, &r.legs[i])
			return nil
		})
	}
	_ = group.Wait() // each failure is kept apart
	return slices.Concat(found...), errors.Join(append(errs, failures...)...)
}

// askOwner leaves the transaction as it was. Joining the shard would hold one more
// connection, and reading in it before a lock would fix its snapshot too early.
func (s *search) askOwner(ctx context.Context, r *route, l *leg) (found [][2]string, err error) {
	if s.tx == nil {
		return s.askOn(ctx, l.slot.db.pool, r, l, "")
	}
	p, lock := s.tx.joined(l.slot.db), ""
	if p == nil {
		bounded, cancel := context.WithTimeout(ctx, s.cluster.cfg.ConnectTimeout)
		defer cancel()
		return s.askOn(bounded, l.slot.db.pool, r, l, "")
	}
	if s.lock != "" && s.cluster.dialect.RowLocks {
		if !s.inTransaction && l.slot.db.aside(ctx, func(ctx context.Context, on dialect.Conn) { found, err = s.askOn(ctx, on, r, l, "") }) {
			return found, err
		}
		lock = s.lock // takes no snapshot either
	}
	l.guarded = l.guarded || s.predates(l)
	err = s.tx.ask(p, func(on dialect.Conn) (err error) {
		found, err = s.askOn(ctx, on, r, l, lock)
		return err
	})
	return found, err
}

func (s *search) askOn(ctx context.Context, on dialect.Conn, r *route, l *leg, lock string) ([][2]string, error) {
	stmt := r.plan.Render(l.slot.suffix, r.args)
	found, err := readKeys(ctx, on, stmt.SQL+dialect.NoLimit+lock, stmt.Args)
	if err != nil {
		return nil, onShard(l.slot.name, err)
	}
	// A row that is found tells its key, whichever copy it is. Only a miss rests on the shard's owning its genes.
	if l.guarded || len(l.word.marked) > 0 || !s.cluster.holds(l) {
		err = s.cluster.confirmOn(ctx, on, l, lock != "")
	}
	return found, err
}
