package xa

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

const (
	// Retention is how long a decision is kept at least, so that a caller can ask for it.
	Retention = 24 * time.Hour
	// collectAfter exceeds Retention, so that no decision is deleted while its absence could still be read as a
	// rollback.
	collectAfter = Retention + time.Hour
	collectBatch = 1000
)

// The reasons why an outcome is not known, beside a commit point that does not answer.
var (
	ErrUndecided    = errors.New("its process is still committing it, or has frozen")
	ErrUnknownSite  = errors.New("its commit point is none of the databases that have answered")
	ErrDecisionGone = errors.New("it is over a day old, so its decision may have been deleted")
	ErrDecisionLost = errors.New("its commit point was restored from a backup, and may have lost its decision")
)

// Sites are all databases of a cluster, with home first.
type Sites []*Site

func (sites Sites) has(id string) bool {
	return slices.ContainsFunc(sites, func(s *Site) bool { return s.ID() == id })
}

// points returns the ids of the sites that may hold the transaction's decision, with home's first.
func (sites Sites) points(id ID) []string {
	point, home := id.Point(), sites[0].ID()
	switch {
	case sites.has(point):
		return []string{point}
	case home != "":
		return []string{home, Joint(home, point)}
	}
	// Without home's id, any site may be the other half. One that has the decision is proof enough.
	var all []string
	for _, s := range sites {
		if s.ID() != "" {
			all = append(all, s.ID())
		}
	}
	return append(all, point)
}

// CheckDistinct refuses a site whose database is a copy of another's under the
// same name, since a decision would be sought in the wrong one.
func (sites Sites) CheckDistinct(ctx context.Context, s *Site) error {
	copied := func(other *Site) bool {
		a, b := s.identity.Load(), other.identity.Load()
		return a != nil && b != nil && a.id == b.id && a.server != b.server
	}
	for _, other := range sites {
		if !copied(other) {
			continue
		}
		// They may be one database, which has just failed over.
		if err := errors.Join(s.Identify(ctx), other.Identify(ctx)); err != nil {
			return err
		}
		if copied(other) {
			return fmt.Errorf("%w: the databases of %q and %q have the same id for atomic commit, so one is a copy of the other; "+
				"on the copy, run DELETE FROM shardgene_database", fault.ErrInvalidConfig, s.Name, other.Name)
		}
	}
	return nil
}

// ask calls read on every site that has one of the ids, so that a copy of a database cannot make a decision seem
// absent. One site can show that a transaction has committed. Only all together can show that it has not.
func (sites Sites) ask(ctx context.Context, points []string, read func(primary) (committed bool, err error)) (committed bool, err error) {
	var errs []error
	for _, point := range points {
		if !sites.has(point) {
			errs = append(errs, ErrUnknownSite)
		}
		for _, s := range sites {
			if s.ID() != point {
				continue
			}
			err := s.onPrimary(ctx, func(p primary) (err error) {
				if p.id != point {
					return ErrUnknownSite
				}
				committed, err = read(p)
				return err
			})
			if committed && err == nil {
				return true, nil
			}
			if err == nil && s.Member != nil {
				err = s.History.Check(ctx, s.Member) // a database that has gone back may have lost the decision
			}
			errs = append(errs, fault.OnShard(s.Name, err))
		}
	}
	return false, errors.Join(errs...)
}

// decision reports whether the decision row exists. It uses a locking read, so that an uncommitted row is not
// mistaken for an absent one.
func (p primary) decision(ctx context.Context, id ID) (committed bool, err error) {
	err = dialect.One(ctx, p, fmt.Sprintf("SELECT TRUE FROM shardgene_decisions WHERE id = '%s' FOR SHARE NOWAIT", id), &committed)
	switch {
	case dialect.WouldWait(err):
		return false, ErrUndecided
	case committed || err != nil:
		return committed, err
	}
	// Only a server that takes writes is sure to have all decisions, whatever its variables say. This write finds no
	// row. An account that may not write has to go by the variables.
	if _, err = p.ExecContext(ctx, "UPDATE shardgene_database SET token = token WHERE format = 0"); dialect.TableDenied(err) {
		err = nil
	}
	return false, err
}

// Decision reports whether a transaction whose branches were prepared has committed. If force is true, it
// kills the connection of a commit point that is still undecided. It still returns ErrUndecided then, and the
// next call has the answer.
func (sites Sites) Decision(ctx context.Context, id ID, force bool) (committed bool, err error) {
	return sites.decisionIn(ctx, sites.points(id), id, force)
}

func (sites Sites) decisionIn(ctx context.Context, points []string, id ID, force bool) (committed bool, err error) {
	return sites.ask(ctx, points, func(p primary) (bool, error) {
		committed, err := p.decision(ctx, id)
		if force && errors.Is(err, ErrUndecided) {
			return false, errors.Join(err, p.killDecider(ctx, id))
		}
		return committed, err
	})
}

// Outcome is like Decision, for a caller who may ask much later. Its error is a [*fault.OutcomeUnknownError],
// unless text is not a valid id.
func (sites Sites) Outcome(ctx context.Context, text string) (committed bool, err error) {
	id, ok := ParseID(text)
	if !ok {
		return false, fault.Refuse(fault.ErrUnsupported, "", fmt.Sprintf("%.80q is no transaction's id", text),
			"pass the ID of an OutcomeUnknownError, which starts with "+idPrefix)
	}
	if points := sites.points(id); !sites.has(points[len(points)-1]) {
		sites.listAll(ctx, time.Second) // it may have been down so far
	}
	committed, err = sites.ask(ctx, sites.points(id), func(p primary) (bool, error) {
		committed, err := p.decision(ctx, id)
		if err == nil && !committed && p.now.Sub(id.Began()) > Retention {
			return false, ErrDecisionGone
		}
		return committed, err
	})
	for _, s := range sites {
		if err == nil && !committed && slices.Contains(sites.points(id), s.ID()) && s.mayHaveLost(id) {
			err = ErrDecisionLost
		}
	}
	if err != nil {
		return false, &fault.OutcomeUnknownError{ID: text, Err: err}
	}
	return committed, nil
}

func (p primary) killDecider(ctx context.Context, id ID) error {
	// The level holds for the next statement alone.
	if _, err := p.ExecContext(ctx, "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED"); err != nil {
		return err
	}
	var connection uint64
	err := dialect.One(ctx, p, fmt.Sprintf("SELECT connection_id FROM shardgene_decisions WHERE id = '%s'", id), &connection)
	if err != nil || connection == 0 {
		return err
	}
	return dialect.Kill(ctx, p, connection)
}

// Collect deletes the site's decisions that nothing needs any more. timeout limits each step.
func (sites Sites) Collect(ctx context.Context, s *Site, timeout time.Duration) error {
	for after := ID(idPrefix); ; {
		// The decisions are read first. In the other order, one could be committed after a listing that lacks its branches.
		old, err := s.oldDecisions(ctx, after, timeout)
		if err != nil || len(old) == 0 {
			return err
		}
		after = old[len(old)-1].id
		answered, pending := sites.listAll(ctx, timeout)
		old = slices.DeleteFunc(old, func(d decision) bool {
			return pending[d.id] || slices.ContainsFunc(d.sites, func(site string) bool { return !answered[site] })
		})
		if err := s.deleteDecisions(ctx, old, timeout); err != nil {
			return err
		}
	}
}

type decision struct {
	id    ID
	sites []string
	// at is when it was made, by its process's clock.
	at time.Time
}

// parseDecision reads the column branches: the sites' ids, then "@" and the time. Version 2 of the records has no time.
func parseDecision(id, branches string) decision {
	list, milli, _ := strings.Cut(branches, ",@")
	d := decision{id: ID(id), sites: strings.Split(list, ",")}
	if n, err := strconv.ParseInt(milli, 10, 64); err == nil {
		d.at = time.UnixMilli(n)
	} else if _, ours := ParseID(id); ours {
		d.at = d.id.Began()
	}
	return d
}

func (s *Site) oldDecisions(ctx context.Context, after ID, timeout time.Duration) (old []decision, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = s.onPrimary(ctx, func(p primary) error {
		var id, sites string
		return dialect.Each(ctx, p, "SELECT id, branches FROM shardgene_decisions WHERE id > ? AND id < ? ORDER BY id LIMIT ?",
			[]any{string(after), idsFrom(p.now.Add(-collectAfter)), collectBatch}, []any{&id, &sites}, func() error {
				old = append(old, parseDecision(id, sites))
				return nil
			})
	})
	return old, err
}

// listAll returns the ids of the sites that have answered, and the transactions that have a branch prepared on those.
func (sites Sites) listAll(ctx context.Context, timeout time.Duration) (answered map[string]bool, pending map[ID]bool) {
	answered, pending = map[string]bool{}, map[ID]bool{}
	for _, s := range sites {
		bounded, cancel := context.WithTimeout(ctx, timeout)
		_ = s.onPrimary(bounded, func(p primary) error { // a site that fails is left out of answered
			branches, err := list(bounded, p, p.id)
			for _, b := range branches {
				pending[b.Transaction] = true
			}
			answered[p.id] = answered[p.id] || (err == nil && s.Member.Problem() == nil) // its decisions tell what it has lost
			return err
		})
		cancel()
	}
	return answered, pending
}

// deleteDecisions deletes them under READ COMMITTED, since gap locks would block new decisions.
func (s *Site) deleteDecisions(ctx context.Context, old []decision, timeout time.Duration) error {
	if len(old) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	tx, err := s.Pool.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it does nothing after the commit
	ids := make([]any, len(old))
	for i, d := range old {
		ids[i] = string(d.id)
	}
	if _, err := tx.ExecContext(ctx, deleting(len(ids)), ids...); err != nil {
		return err
	}
	return tx.Commit()
}
